-- How often each token is the first, and the second, of a bigram in the training documents.
WITH occurrences AS (
    SELECT unnest(tokens) AS token, unnest(range(len(tokens))) AS position, len(tokens) AS length
    FROM stored.sequences WHERE split = 'train'
)
SELECT token, count(*) FILTER (position < length - 1) AS first, count(*) FILTER (position > 0) AS second
FROM occurrences GROUP BY token ORDER BY token
