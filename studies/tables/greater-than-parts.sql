SELECT rank AS Rank, component AS Node, score AS "Estimated effect", exact AS "Exact effect"
FROM circuit_parts WHERE rank BETWEEN 2 AND 10 ORDER BY rank
