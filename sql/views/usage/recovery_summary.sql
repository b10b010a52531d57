-- The F1 of the view recovery over all features (figures 4.3, 4.4 and 4.6).
-- Key: corpus, model, site, condition, read_site, eval_set
-- condition: intact; erased; or erased, attention ablated.
-- in_mlp: Whether read_site is inside the MLP that follows the erasure.
-- mean_f1, f1_q1, median_f1, f1_q3: The mean and the quartiles, over features with positives.
SELECT
    corpus, model, site, depth, condition, read_site, read_depth, in_mlp, eval_set,
    count(f1) AS n,
    avg(f1) AS mean_f1,
    quantile_cont(f1, 0.25) AS f1_q1,
    median(f1) AS median_f1,
    quantile_cont(f1, 0.75) AS f1_q3,
    count(DISTINCT settings) > 1 AS mixed
FROM recovery JOIN (SELECT run, settings FROM runs) USING (run)
GROUP BY ALL
