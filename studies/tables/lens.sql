SELECT
    regexp_extract(model, '[0-9]+m') AS Model, read_depth AS "Read at depth", n AS Bigrams,
    ratio_above_0 AS "Ratios above 0", median_ratio AS "Median ratio",
    format('{:.2f} to {:.2f}', median_low, median_high) AS "95% interval",
    format('{:.2f}, {:.2f}', delta_positive, delta_intervened) AS "Mean gap, and its closing",
    format('{:.2f}', lens_kl) AS "The lens's KL"
FROM lens_summary ORDER BY read_depth
