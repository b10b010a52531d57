PIVOT (
    SELECT regexp_extract(model, '[0-9]+m') AS Model, depth AS Depth, bigrams AS Bigrams, windows AS Windows, edit,
        format('{:.3f}', change) || if(edit LIKE '%less%', format(' ({:.3f} to {:.3f})', low, high), '') AS cell
    FROM pair_usage
) ON edit IN ('own' AS "Own code", 'random' AS "Random vector", 'other' AS "Another code",
    'own less random' AS "Own less random", 'own less other' AS "Own less another")
USING any_value(cell) ORDER BY Depth
