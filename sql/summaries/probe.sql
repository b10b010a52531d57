WITH medians AS (
    SELECT
        run, kind, site, negatives, control,
        median(f1) FILTER (supported) AS median_f1,
        median(auc_pr) FILTER (supported) AS median_auc_pr
    FROM probe_attempts
    LEFT JOIN (
        SELECT run, feature, f1, auc_pr, supported FROM controlled_scores WHERE eval_set = 'natural'
    ) USING (run, feature)
    WHERE run IN getvariable('asked')
    GROUP BY ALL
)
SELECT
    kind, site, depth, negatives, control, tried, counted, median_f1, median_auc_pr,
    d, score_at_d_plus_1 AS f1_at_d_plus_1, d_prime AS "f1_over_0.9", medians.run
FROM medians JOIN superposition USING (kind, site, negatives, control)
WHERE metric = 'f1' AND threshold = 0.9
ORDER BY kind, depth, site, negatives, control <> 'none', control
