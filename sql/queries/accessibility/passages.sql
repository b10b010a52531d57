-- The probing rows of the features that can be probed, with the text that the model will read:
-- where it starts and, for a share theta of half-adversarial training negatives, a swapped token.
WITH own_tokens AS (
    SELECT DISTINCT slot, '1-negative' AS role, b AS token FROM positives
    UNION ALL
    SELECT DISTINCT slot, '2-negative' AS role, a AS token FROM positives
),
decoys AS (
    SELECT slot, role, list(token ORDER BY token) AS tokens
    FROM (
        SELECT slot, role, neighbour AS token FROM own_tokens JOIN neighbours USING (token)
        EXCEPT FROM own_tokens
    )
    GROUP BY ALL
),
swaps AS (
    SELECT
        c.*,
        if(
            split = 'train' AND mix(draw + 1) < getvariable('theta') * 4294967296,
            d.tokens[1 + mix(draw + 2)::BIGINT % len(d.tokens)],
            NULL
        ) AS swap_token
    FROM chosen c LEFT JOIN decoys d USING (slot, role)
    WHERE slot IN (SELECT slot FROM feature_status WHERE reason IS NULL)
)
SELECT
    * EXCLUDE (draw),
    coalesce(position + 1 - getvariable('window'), 0) AS start,
    if(swap_token IS NULL, NULL, position - (role = '2-negative')::INTEGER) AS swap_position
FROM swaps
