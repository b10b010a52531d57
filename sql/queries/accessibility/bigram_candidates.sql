-- Enough negatives for each wanted bigram (a, b) to fill its quotas: (a, not b) and (not a, b).
-- Cutting each bigram's and then each token's positions to what any feature could take keeps the
-- join small and loses no row that would have been chosen.
WITH by_bigram AS MATERIALIZED (
    SELECT p.*, q.negatives
    FROM draws p JOIN quotas q USING (split)
    WHERE position >= getvariable('first_position')
        AND (a IN (SELECT a FROM wanted) OR b IN (SELECT b FROM wanted))
    QUALIFY row_number() OVER (PARTITION BY split, a, b ORDER BY draw, sequence, position)
        <= q.negatives
),
by_first AS (
    FROM by_bigram SEMI JOIN wanted USING (a)
    QUALIFY row_number() OVER (PARTITION BY split, a ORDER BY draw, sequence, position)
        <= 2 * negatives
),
by_second AS (
    FROM by_bigram SEMI JOIN wanted USING (b)
    QUALIFY row_number() OVER (PARTITION BY split, b ORDER BY draw, sequence, position)
        <= 2 * negatives
)
SELECT w.slot, '1-negative' AS role, p.split, p.sequence, p.position, p.draw
FROM wanted w JOIN by_first p ON p.a = w.a AND p.b <> w.b
UNION ALL
SELECT w.slot, '2-negative' AS role, p.split, p.sequence, p.position, p.draw
FROM wanted w JOIN by_second p ON p.b = w.b AND p.a <> w.a
