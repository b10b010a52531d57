-- One token that occurs in a corpus.
-- Key: corpus, token
-- token, text: The token.
-- frequency: Its share of all tokens.
-- rank: By count, from 1. Ties go to the lower id.
SELECT corpus, token, text, count, frequency, rank
FROM stored.unigram_counts JOIN tokens USING (corpus, token)
