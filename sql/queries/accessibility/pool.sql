-- The positions that features other than bigrams take negatives from, each with its turn in the draw.
-- Boards have hundreds of properties, so these draw from the first positions of each split only.
SELECT
    p.split, sequence, position, a, b, draw,
    row_number() OVER (PARTITION BY p.split ORDER BY draw, sequence, position) AS turn
FROM draws p JOIN quotas q ON q.split = p.split
WHERE position >= getvariable('first_position') AND negatives > 0
    AND EXISTS (FROM wanted WHERE a IS NULL)
QUALIFY NOT getvariable('boards') OR turn <= 4 * negatives
