SELECT
    regexp_extract(model, '[0-9]+m') AS Model, level AS Level, read_depth AS "Read at depth", n AS Bigrams,
    ratio_above_0 AS "Ratios above 0", median_ratio AS "Median ratio",
    format('{:.2f} to {:.2f}', ratio_q1, ratio_q3) AS Quartiles, format('{:.2f}', lens_kl) AS "The lens's KL"
FROM lens_summary ORDER BY level, read_depth
