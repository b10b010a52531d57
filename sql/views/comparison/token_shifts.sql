-- How much likelier another model makes one token, over all the positions of a `diff`.
-- Key: corpus, model, versus_model, token
-- token, text: Its id and its text.
-- shift, rank: The mean of log P under versus_model less log P under the model, and its rank.
-- top_share: The share of the positions at which it is among the 100 tokens that rise most.
-- random_shift: The shift of the token with the same rank under random changes to the weights.
SELECT r.run, r.corpus, r.model, versus_model, token, text, shift, rank, risen AS top_share, random_shift
FROM diff_runs r JOIN stored.token_shifts s USING (run) LEFT JOIN (SELECT corpus AS of_corpus, token AS id, text FROM tokens) ON (of_corpus, id) = (r.corpus, token)
