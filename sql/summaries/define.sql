SELECT feature, count(*) AS positions, count(DISTINCT sequence) AS sequences
FROM defined_positions GROUP BY ALL ORDER BY ALL
