-- The token to watch for each feature of a sample of windows, or the reason why there is none.
-- An empirical next token is the commonest after the training positives. It counts if it is
-- twice as frequent there as the commonest after the 2-negatives, or is not in their top 20.
WITH followed AS (
    SELECT p.slot, p.role, s.tokens[r.position + 2] AS token
    FROM stored.probing_rows p
    JOIN stored.rows r USING (row)
    JOIN stored.sequences s USING (sequence)
    WHERE getvariable('kind') = 'empirical'
        AND p.split = 'train' AND p.role IN ('positive', '2-negative')
),
next_tokens AS (
    SELECT
        slot, role, token,
        count(*) / sum(count(*)) OVER (PARTITION BY slot, role) AS share,
        row_number() OVER (PARTITION BY slot, role ORDER BY count(*) DESC, token) AS rank
    FROM followed WHERE token IS NOT NULL GROUP BY slot, role, token
),
after_negatives AS (
    SELECT slot, max(share) AS top_share, list(token) AS top_tokens
    FROM next_tokens WHERE role = '2-negative' AND rank <= 20 GROUP BY ALL
),
empirical AS (
    SELECT slot, token FROM next_tokens JOIN after_negatives USING (slot)
    WHERE role = 'positive' AND rank = 1 AND (share > 2 * top_share OR token NOT IN top_tokens)
),
consequent AS (SELECT a, b, arg_min(c, rank) AS token FROM stored.consequents GROUP BY ALL),
held_out AS (
    SELECT slot, min(coalesce(rows, 0)) AS windows, arg_min(role, coalesce(rows, 0)) AS scarcest
    FROM (SELECT slot, unnest(getvariable('roles')) AS role FROM stored.features)
    LEFT JOIN (FROM stored.set_sizes WHERE split = 'test') USING (slot, role)
    GROUP BY ALL
),
chosen AS (
    SELECT
        f.*, windows, scarcest,
        coalesce(getvariable('given')::INTEGER, e.token, c.token) AS target
    FROM stored.features f
    LEFT JOIN empirical e USING (slot)
    LEFT JOIN consequent c USING (a, b)
    LEFT JOIN held_out USING (slot)
)
SELECT
    slot, feature, a, b, text, target,
    CASE
        WHEN reason IS NOT NULL THEN reason
        WHEN target IS NULL AND getvariable('kind') = 'empirical' THEN 'no distinctive next token'
        WHEN target IS NULL AND a IS NULL THEN 'no consequent, as it is no bigram'
        WHEN target IS NULL THEN 'no consequent'
        WHEN windows < getvariable('min_windows') THEN format(
            '{} test {}s, and {} are needed', windows, scarcest, getvariable('min_windows')
        )
    END AS reason
FROM chosen
ORDER BY slot
