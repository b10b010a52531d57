-- Count every token of one corpus. Ties in rank go to the lower id.
WITH occurrences AS (SELECT unnest(tokens) AS token FROM stored.sequences),
counts AS (SELECT token, count(*) AS count FROM occurrences GROUP BY ALL)
SELECT
    *,
    count / getvariable('total') AS frequency,
    row_number() OVER (ORDER BY count DESC, token) AS rank
FROM counts
