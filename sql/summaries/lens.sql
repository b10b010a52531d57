SELECT
    read_depth, n, ratio_above_0, median_ratio, delta_positive, delta_intervened, lens_kl, logit_kl
FROM lens_summary LEFT JOIN (SELECT depth AS read_depth, logit_kl FROM lens_quality) USING (read_depth)
ORDER BY read_depth
