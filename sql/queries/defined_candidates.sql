-- The negatives of each wanted feature that is no bigram, by what they share with its positives:
-- both tokens (twin), the current one (2-negative), the one before (1-negative), or none.
WITH defined AS (SELECT slot FROM wanted WHERE a IS NULL),
pairs AS (SELECT DISTINCT slot, a, b FROM positives SEMI JOIN defined USING (slot)),
negatives AS (
    FROM (FROM defined, places WHERE position >= getvariable('first_position'))
    ANTI JOIN positives USING (slot, sequence, position)
)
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
