SELECT
    component AS Head, max(effect) FILTER (given ISNULL) AS Intact,
    max(effect) FILTER (given NOTNULL) AS "Without the name movers"
FROM patch_effects WHERE method = 'direct' AND kind = 'head' GROUP BY component
ORDER BY "Without the name movers" - Intact DESC LIMIT 6
