SELECT regexp_extract(model, '[0-9]+m') AS Model, depth AS Depth, bigrams AS Bigrams, d,
    max(distinct_codes) FILTER (control = 'none') AS "Distinct codes",
    max(distinct_codes) FILTER (control <> 'none') AS "With random weights"
FROM pair_summary GROUP BY ALL ORDER BY 2
