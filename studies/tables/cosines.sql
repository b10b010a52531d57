WITH tail AS (FROM cosine_tail WHERE depth = 1 AND negatives = 'matched')
SELECT
    (SELECT weighted_avg(cosine + 0.005, pairs) FROM cosine_histogram SEMI JOIN tail USING (run)) AS mean,
    max(embedding_similar) FILTER (threshold = -1) AS chance,
    max(embedding_similar) FILTER (threshold = 0.6) AS embedding_similar,
    max(sharing_a_token) FILTER (threshold = 0.6) AS sharing_a_token
FROM tail
