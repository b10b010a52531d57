-- The wanted features, each with its count and, if it cannot be probed, the reason.
WITH counts AS (SELECT slot, count(*) AS count FROM positives GROUP BY ALL),
training AS (
    SELECT
        slot,
        count_if(role = 'positive') AS positives,
        count_if(role <> 'positive') AS negatives
    FROM chosen WHERE split = 'train' GROUP BY ALL
),
minimum AS (SELECT getvariable('min_train') AS needed)
SELECT
    w.*,
    coalesce(count, 0) AS count,
    CASE
        WHEN coalesce(positives, 0) < needed
            THEN format('{} training positives, and {} are needed', coalesce(positives, 0), needed)
        WHEN negatives < needed
            THEN format('{} training negatives, and {} are needed', negatives, needed)
    END AS reason
FROM wanted w LEFT JOIN counts USING (slot) LEFT JOIN training USING (slot), minimum
ORDER BY slot
