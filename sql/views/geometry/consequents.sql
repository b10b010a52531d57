-- One token of a bigram's consequent set (4.2.1): likely after (a, b), and much less after (b).
-- Key: corpus, model, a, b, c
-- c, c_text: The consequent.
-- rank: Its rank in the model's prediction after (a, b).
-- logprob: log q(c | a, b).
-- log_ratio: log q(c | a, b) - log q(c | b).
WITH latest AS (SELECT run, a, b, a_text, b_text FROM bigram_advantage WHERE method = 'model')
SELECT
    run, k.corpus, model, a, b, c, a_text, b_text, t.text AS c_text, rank, logprob, log_ratio
FROM stored.consequents k
JOIN latest USING (run, a, b)
JOIN tokens t ON t.corpus = k.corpus AND t.token = c
