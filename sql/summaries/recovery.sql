SELECT
    read_site, condition,
    max(mean_f1) FILTER (eval_set = 'probing') AS probing_mean_f1,
    max(mean_f1) FILTER (eval_set = 'natural') AS natural_mean_f1,
    max(median_f1) FILTER (eval_set = 'natural') AS natural_median_f1,
    max(n) FILTER (eval_set = 'natural') AS n
FROM recovery_summary
WHERE NOT in_mlp OR condition = 'erased'
GROUP BY read_site, read_depth, in_mlp, condition
ORDER BY in_mlp, read_depth, read_site, condition = 'intact' DESC, condition
