-- One triple of tokens that occurs inside a sequence.
-- Key: corpus, a, b, c
-- c, c_text: The third token.
-- frequency: Its share of all trigrams.
-- rank: By count, from 1. Ties go to the lower ids.
SELECT
    n.corpus, a, b, c, ta.text AS a_text, tb.text AS b_text, tc.text AS c_text,
    count, frequency, rank
FROM stored.trigram_counts n
JOIN tokens ta ON ta.corpus = n.corpus AND ta.token = a
JOIN tokens tb ON tb.corpus = n.corpus AND tb.token = b
JOIN tokens tc ON tc.corpus = n.corpus AND tc.token = c
