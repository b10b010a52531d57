SELECT simulation, d, m, cosine AS largest_cosine, NULL AS first_confused_k FROM random_maxima
WHERE d = 1024 AND (m = 2000 OR m = (SELECT max(m) FROM random_maxima))
UNION ALL
SELECT 'binding', d, m, NULL, min(k) FILTER (strongest_absent > weakest_present)
FROM binding GROUP BY ALL
ORDER BY ALL
