-- One pair of tokens that occurs inside a sequence.
-- Key: corpus, a, b
-- frequency: Its share of all bigrams.
-- rank: By count, from 1. Ties go to the lower ids.
SELECT n.corpus, a, b, ta.text AS a_text, tb.text AS b_text, count, frequency, rank
FROM stored.bigram_counts n
JOIN tokens ta ON ta.corpus = n.corpus AND ta.token = a
JOIN tokens tb ON tb.corpus = n.corpus AND tb.token = b
