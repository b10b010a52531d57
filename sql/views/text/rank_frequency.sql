-- One point of the rank-frequency curve (figure 2.1). Ranks are evenly spaced on a log scale,
-- 40 to a decade, so that the long tail does not outweigh the head in a fit.
-- Key: corpus, ngram, rank
-- ngram: unigram, bigram or trigram.
-- rank, frequency: The n-gram's rank, and its share of all n-grams of its length.
WITH ranked AS (
    SELECT corpus, 'unigram' AS ngram, rank, count, frequency FROM stored.unigram_counts
    UNION ALL SELECT corpus, 'bigram', rank, count, frequency FROM stored.bigram_counts
    UNION ALL SELECT corpus, 'trigram', rank, count, frequency FROM stored.trigram_counts
)
SELECT * FROM ranked WHERE rank IN (SELECT round(10 ** (step / 40)) FROM range(400) t(step))
