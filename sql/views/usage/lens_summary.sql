-- The effect ratios of all features at one depth from the intervention on (4.4.3).
-- Key: corpus, model, site, negatives, targets, level, read_depth
-- ratio_above_0: The share of the features whose ratio is above 0.
-- ratio_q1, median_ratio, ratio_q3: The quartiles of the ratio.
-- median_low, median_high: A 95% interval of the median over features, from the ratios' ranks.
--   Null with under 6 features.
-- delta_positive, delta_intervened: The means of its two terms, in nats.
-- median_output_ratio: The median ratio at the model's real output.
-- lens_kl: The lens's held-out KL at this depth; 0 at the real output.
SELECT
    corpus, model, site, depth, negatives, targets, level, read_depth,
    count(ratio) AS n,
    avg((ratio > 0)::INTEGER) AS ratio_above_0,
    quantile_cont(ratio, 0.25) AS ratio_q1,
    median(ratio) AS median_ratio,
    quantile_cont(ratio, 0.75) AS ratio_q3,
    avg(delta_positive) AS delta_positive,
    avg(delta_intervened) AS delta_intervened,
    median(output_ratio) AS median_output_ratio,
    avg(lens_kl) AS lens_kl,
    count(DISTINCT settings) > 1 AS mixed,
    list_sort(list(ratio))[median_rank(count(ratio))] AS median_low,
    list_sort(list(ratio))[count(ratio) + 1 - median_rank(count(ratio))] AS median_high
FROM lens_effects JOIN (SELECT run, settings FROM runs) USING (run)
WHERE read_depth >= depth
GROUP BY ALL
