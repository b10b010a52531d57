-- The fit of frequency = scale * rank ^ -alpha (2.2.2): least squares on the logarithms of the
-- points of rank_frequency with a count of at least 5.
-- Key: corpus, ngram
-- ngram: unigram, bigram or trigram.
-- alpha, scale: The fitted parameters.
-- r2: The share of the variance in log frequency that the line explains.
-- points, max_rank: How many points were fitted, and the last one's rank.
SELECT
    corpus,
    ngram,
    -regr_slope(ln(frequency), ln(rank)) AS alpha,
    exp(regr_intercept(ln(frequency), ln(rank))) AS scale,
    regr_r2(ln(frequency), ln(rank)) AS r2,
    count(*) AS points,
    max(rank) AS max_rank
FROM rank_frequency
WHERE count >= 5
GROUP BY ALL
HAVING points >= 3
