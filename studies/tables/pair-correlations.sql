PIVOT (
    SELECT regexp_extract(model, '[0-9]+m') AS Model, measure AS Measure, depth AS Depth, against || ', ' || among AS title,
        format('{:.2f}', spearman) || if(p_value < 0.05, '\*', '') AS cell
    FROM pair_correlations WHERE control = 'none' AND measure <> 'cost'
) ON title IN ('count, all bigrams' AS "Count", 'count, same first token' AS "Count, same first token",
    'advantage, all bigrams' AS Advantage, 'advantage, same first token' AS "Advantage, same first token")
USING any_value(cell) ORDER BY Measure DESC, Depth
