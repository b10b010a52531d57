-- The main score beside its controls, then the others. Several seeds are averaged.
WITH scores AS (FROM label_scores WHERE run IN getvariable('asked')),
main AS (FROM scores WHERE metric IN ('accuracy', 'r2')),
beside AS (
    SELECT
        run, site, depth, k,
        avg(value) FILTER (control = 'none' AND metric = 'accuracy') AS accuracy,
        avg(value) FILTER (control = 'none' AND metric = 'r2') AS r2,
        avg(low) FILTER (control = 'none') AS low,
        avg(high) FILTER (control = 'none') AS high,
        avg(value) FILTER (control = 'baseline') AS baseline,
        avg(value) FILTER (control = 'shuffled') AS shuffled,
        avg(value) FILTER (control = 'length') AS length,
        avg(value) FILTER (control = 'tokens') AS tokens,
        avg(value) FILTER (control = 'random-weights') AS random_weights
    FROM main GROUP BY ALL
),
others AS (
    SELECT
        run,
        avg(value) FILTER (metric = 'f1') AS f1,
        avg(value) FILTER (metric = 'auc_roc') AS auc_roc,
        avg(value) FILTER (metric = 'spearman') AS spearman,
        avg(value) FILTER (metric = 'recall_at_fpr') AS recall_at_fpr,
        avg(value) FILTER (metric = 'false_alarms') AS false_alarms,
        max(n) AS n,
        nullif(max(groups), max(n)) AS groups
    FROM scores WHERE control = 'none' GROUP BY ALL
),
gains AS (
    SELECT run, avg(difference) AS gain, avg(low) AS gain_low, avg(high) AS gain_high
    FROM label_gains WHERE metric IN ('accuracy', 'r2') GROUP BY run
)
SELECT * EXCLUDE (run), run FROM beside JOIN others USING (run) LEFT JOIN gains USING (run) ORDER BY depth, site, k
