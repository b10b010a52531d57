-- Each feature's probing set: its first positions of each role, in the order of the draw.
WITH candidates AS (
    SELECT slot, 'positive' AS role, split, sequence, position, draw
    FROM positives WHERE position >= getvariable('first_position')
    UNION ALL FROM bigram_candidates
    UNION ALL FROM defined_candidates
)
SELECT
    c.*,
    row_number() OVER (PARTITION BY slot, split, role ORDER BY draw, sequence, position) AS turn
FROM candidates c JOIN quotas q USING (split)
QUALIFY turn <= if(role = 'positive', q.positives, q.negatives)
