-- The first of the positions `found` that the corpus does not have.
SELECT f.sequence, f.position
FROM found f LEFT JOIN stored.sequences s USING (sequence)
WHERE NOT coalesce(f.position BETWEEN 0 AND len(s.tokens) - 1, false)
ORDER BY ALL
LIMIT 1
