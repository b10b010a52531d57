-- The main score of each label's first seed, and its direction if it has just one.
SELECT
    run, corpus, model, site, depth, k, control, metric, value, low, high, n, vector,
    max(value) FILTER (control <> 'none') OVER probe AS best_control,
    concat_ws(
        ', ', label, nullif(pool, 'last') || ' pooling', nullif(method, 'linear'), 'tested on ' || test_corpus
    ) AS name
FROM label_scores
LEFT JOIN (
    SELECT run, vector FROM stored.directions SEMI JOIN label_runs USING (run)
    QUALIFY count(*) OVER (PARTITION BY run) = 1
) USING (run)
WHERE metric IN ('accuracy', 'r2') AND value NOTNULL
WINDOW probe AS (PARTITION BY corpus, model, label, site, pool, method, k, test_corpus, seed)
QUALIFY seed = min(seed) OVER (PARTITION BY corpus, model, label, site, pool, method, k, test_corpus)
ORDER BY k NULLS FIRST, depth, site, name, control <> 'none', control
