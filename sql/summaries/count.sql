WITH totals AS (
    SELECT 'unigram' AS ngram, count(*) AS types, sum(count) AS total FROM stored.unigram_counts
    UNION ALL SELECT 'bigram', count(*), sum(count) FROM stored.bigram_counts
    UNION ALL SELECT 'trigram', count(*), sum(count) FROM stored.trigram_counts
)
SELECT ngram, types, coalesce(total, 0)::BIGINT AS total, alpha, r2
FROM totals LEFT JOIN power_law USING (ngram)
ORDER BY list_position(['unigram', 'bigram', 'trigram'], ngram)
