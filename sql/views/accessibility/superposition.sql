-- Are more than d features read out at natural frequency (3.1)? One row for each threshold, for
-- the result and for each control. d' > d shows accessibility, and no more than the controls allow.
-- Key: corpus, model, kind, site, context, negatives, control, metric, threshold
-- kind: bigram, trigram, sql or labels.
-- metric, threshold: f1 or auc_pr, and the score that a feature must reach.
-- d: The site's dimension.
-- tried: The features asked for.
-- counted: Those with a probe, and min_positives test positives from min_documents documents.
-- left_out: The rest.
-- score_at_d_plus_1: The score at rank d + 1. Null if no more than d features count.
-- d_prime, ratio: The counted features that reach the threshold, d', and d' / d.
-- first_tokens, second_tokens: The distinct tokens among those d' bigrams. If they sum to no
--   more than d, one orthogonal axis for each token would read them all.
-- effective_rank: Of the unit directions of the run that most of the features come from: the
--   exponential of the entropy of their singular values.
WITH studies AS (
    SELECT
        corpus, model, kind, site, depth, context, negatives, control,
        any_value(width) AS d, count(*) AS tried, mode(run ORDER BY run) AS run, mixed
    FROM probe_attempts GROUP BY ALL
),
criteria AS (
    FROM (VALUES ('f1'), ('auc_pr')) m(metric),
        unnest([0.5, 0.8, 0.9, 0.95, 0.99]::DOUBLE[]) t(threshold)
),
judged AS (
    SELECT
        run, corpus, model, kind, site, s.depth, context, negatives, control, metric, threshold,
        d, s.mixed, tried,
        count(score) AS counted,
        max(score) FILTER (rank = d + 1) AS score_at_d_plus_1,
        count(*) FILTER (score >= threshold) AS d_prime,
        count(DISTINCT a) FILTER (score >= threshold) AS first_tokens,
        count(DISTINCT b) FILTER (score >= threshold) AS second_tokens
    FROM (FROM studies, criteria) s
    LEFT JOIN rank_performance USING (corpus, model, kind, site, context, negatives, control, metric)
    GROUP BY ALL
)
SELECT j.* EXCLUDE (run), tried - counted AS left_out, d_prime / d AS ratio, effective_rank
FROM judged j JOIN stored.spectra USING (run)
