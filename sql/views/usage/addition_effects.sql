-- What adding one vector does to one feature's target, over its test 2-negatives (4.2).
-- Key: corpus, model, site, negatives, targets, norm, vector_kind, feature
-- target, target_text: The token that is watched.
-- windows: The 22-token windows that it is measured on.
-- logprob, rank: The target's mean log-probability and median rank with the vector added.
-- base_logprob, base_rank: The same with nothing added.
-- random_logprob, random_rank: The same with a random vector, as a mean over the random vectors.
--   The row for `random` sets the first of them against the others.
WITH measured AS (
    SELECT
        run, feature, vector_kind, draw, norm,
        count(*) AS windows, avg(logprob) AS logprob, median(rank) AS rank
    FROM stored.additions GROUP BY ALL HAVING isfinite(avg(logprob))
),
compared AS (
    SELECT
        run, feature, m.vector_kind, m.norm, m.windows, m.logprob, m.rank,
        base.logprob AS base_logprob, base.rank AS base_rank,
        avg(r.logprob) AS random_logprob, avg(r.rank) AS random_rank
    FROM (FROM measured WHERE draw = 0 AND vector_kind <> 'none') m
    JOIN (FROM measured WHERE vector_kind = 'none') base USING (run, feature)
    JOIN (FROM measured WHERE vector_kind = 'random') r USING (run, feature)
    WHERE r.norm = m.norm AND (r.draw > 0 OR m.vector_kind <> 'random')
    GROUP BY ALL
)
SELECT
    run, u.corpus, model, site, depth, negatives, targets, feature, a, b, u.text,
    target, t.text AS target_text, compared.* EXCLUDE (run, feature)
FROM compared
JOIN stored.usage_features u USING (run, feature)
JOIN tokens t ON t.corpus = u.corpus AND t.token = target
QUALIFY is_latest(precedence, u.corpus, model, site, negatives, targets, norm, vector_kind, feature)
