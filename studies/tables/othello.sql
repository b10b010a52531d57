SELECT
    CASE kind WHEN 'sae' THEN 'SAE, the best of ' || count(DISTINCT dictionary) || ' in each metric'
        WHEN 'random-weights' THEN 'SAE, random weights' WHEN 'token' THEN 'The current token'
        WHEN 'probes' THEN 'Linear probes' ELSE 'MLP neurons' END AS Dictionary,
    max(coverage) FILTER (variant = 'held-out') AS Coverage,
    max(reconstruction) FILTER (variant = 'held-out') AS Reconstruction,
    max(coverage) FILTER (variant = 'paper') AS "Coverage, `paper`",
    max(reconstruction) FILTER (variant = 'paper') AS "Reconstruction, `paper`",
    CASE kind WHEN 'sae' THEN '0.78, 0.95' WHEN 'random-weights' THEN '0.41, 0.08'
        WHEN 'probes' THEN '0.99, 0.99' WHEN 'neurons' THEN '0.83, 0.82' END AS Published
FROM dictionary_scores GROUP BY kind ORDER BY 2 DESC
