PIVOT (
    SELECT measure AS Measure, sparsity::INTEGER AS k, against, format('{:.2f}', spearman) AS cell
    FROM coverage_correlations JOIN dictionaries USING (dictionary)
) ON against IN ('count' AS "Count", 'weighted' AS "Weighted advantage", 'unweighted' AS "Unweighted advantage")
USING any_value(cell) ORDER BY Measure, k
