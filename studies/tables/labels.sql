SELECT
    corpus AS "Set", max(n) AS n,
    max(value) FILTER (control = 'none' AND depth = 0) AS "Depth 0",
    max(value) FILTER (control = 'none' AND depth = 1) AS "1",
    max(value) FILTER (control = 'none' AND depth = 2) AS "2",
    max(value) FILTER (control = 'none' AND depth = 3) AS "3",
    max(value) FILTER (control = 'none' AND depth = 4) AS "4",
    max(value) FILTER (control = 'none' AND depth = 5) AS "5",
    max(value) FILTER (control = 'none' AND depth = 6) AS "6",
    max(high - low) FILTER (control = 'none') / 2 AS "±",
    max(value) FILTER (control = 'tokens') AS Tokens,
    max(value) FILTER (control = 'shuffled') AS Shuffled,
    max(value) FILTER (control = 'baseline') AS Baseline
FROM label_scores WHERE k IS NULL AND metric IN ('accuracy', 'r2') GROUP BY corpus
