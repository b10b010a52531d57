PIVOT (
    SELECT against AS Against, estimate AS Estimate, depth, spearman FROM dimensionality_correlations
    WHERE negatives = 'matched' AND against <> 'count'
        AND (estimate = 'normalised' OR estimate = 'equal-size' AND against LIKE '%weighted')
) ON depth IN (1 AS "Depth 1", 2 AS "Depth 2", 5 AS "Depth 5") USING max(spearman)
ORDER BY Estimate DESC, Against
