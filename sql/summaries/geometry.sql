SELECT site, depth, context, negatives, estimate, against, spearman, p_value, n, run
FROM dimensionality_correlations
WHERE run IN getvariable('asked')
    AND estimate <> 'unnormalised' AND against IN ('count', 'unweighted', 'weighted')
ORDER BY depth, site, context, negatives, estimate DESC, against
