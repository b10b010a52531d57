-- The negatives of each wanted feature that is no bigram, by what they share with its positives:
-- both tokens (twin), the current one (2-negative), the one before (1-negative), or none.
-- Boards have hundreds of properties, so these draw from the first places of each split only.
WITH defined AS (SELECT slot FROM wanted WHERE a IS NULL),
pool AS (
    SELECT p.* FROM places p JOIN quotas USING (split)
    WHERE position >= getvariable('first_position') AND EXISTS (FROM defined)
    QUALIFY NOT getvariable('boards')
        OR row_number() OVER (PARTITION BY split ORDER BY draw, sequence, position) <= 4 * negatives
),
pairs AS (SELECT DISTINCT slot, a, b FROM positives SEMI JOIN defined USING (slot)),
negatives AS (FROM (FROM defined, pool) ANTI JOIN positives USING (slot, sequence, position))
SELECT
    n.slot,
    CASE
        WHEN twin.slot IS NOT NULL THEN 'twin'
        WHEN same_b.slot IS NOT NULL THEN '2-negative'
        WHEN same_a.slot IS NOT NULL THEN '1-negative'
        ELSE 'unrelated'
    END AS role,
    n.split, n.sequence, n.position, n.draw
FROM negatives n
LEFT JOIN pairs twin USING (slot, a, b)
LEFT JOIN (SELECT DISTINCT slot, b FROM pairs) same_b USING (slot, b)
LEFT JOIN (SELECT DISTINCT slot, a FROM pairs) same_a USING (slot, a)
