-- The pairs of directions at or above a cosine, and what they have in common (3.3.1).
-- Key: corpus, model, site, context, negatives, threshold
-- threshold: The cosine. At -1 the row describes all pairs.
-- pairs, random_pairs: How many reach it, of the real and of random directions.
-- sharing_a_token, embedding_similar: Shares of those pairs, as in cosine_histogram.
SELECT
    run, corpus, model, site, depth, context, negatives, threshold,
    sum(pairs)::BIGINT AS pairs,
    sum(random_pairs)::BIGINT AS random_pairs,
    sum(sharing_a_token) / nullif(sum(pairs), 0) AS sharing_a_token,
    sum(embedding_similar) / nullif(sum(pairs), 0) AS embedding_similar
FROM cosine_histogram, unnest([-1, 0.2, 0.4, 0.6, 0.8]::DOUBLE[]) t(threshold)
WHERE cosine >= threshold
GROUP BY ALL
