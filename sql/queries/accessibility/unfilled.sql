-- The roles for which a feature that is no bigram still lacks negatives, and positions are left.
WITH found AS (SELECT slot, split, role::VARCHAR AS role, count(*) AS rows FROM defined_candidates GROUP BY ALL),
sizes AS (SELECT split, count(*) AS size FROM pool GROUP BY ALL)
SELECT slot, sizes.split, role
FROM (FROM wanted, sizes, unnest(['twin', '2-negative', '1-negative', 'unrelated']) t(role) WHERE a IS NULL) sizes
JOIN quotas USING (split)
LEFT JOIN found USING (slot, split, role)
WHERE coalesce(rows, 0) < negatives AND size > getvariable('band_from') * negatives
