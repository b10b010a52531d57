-- One feature's target against the norm of the added vector (figure 4.1), from its latest run
-- with several norms. Norm 0 is no intervention.
-- Key: corpus, model, site, negatives, targets, feature, vector_kind, norm
-- target_text: The token that is watched.
-- logprob, rank: The target's mean log-probability and median rank, over all draws and windows.
WITH swept AS (
    SELECT run, feature, list(DISTINCT vector_kind) FILTER (vector_kind <> 'none') AS kinds
    FROM stored.additions GROUP BY ALL HAVING count(DISTINCT norm) > 2
),
latest AS (
    FROM stored.usage_features JOIN swept USING (run, feature)
    QUALIFY is_latest(precedence, corpus, model, site, negatives, targets, feature)
)
SELECT
    run, l.corpus, l.model, site, depth, negatives, targets, feature, l.text, t.text AS target_text,
    k.kind AS vector_kind, norm, avg(logprob) AS logprob, median(rank) AS rank
FROM latest l
JOIN stored.additions x USING (run, feature)
JOIN tokens t ON t.corpus = l.corpus AND t.token = target,
unnest(kinds) k(kind)
WHERE x.vector_kind IN (k.kind, 'none') AND isfinite(logprob)
GROUP BY ALL
