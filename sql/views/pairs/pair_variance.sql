-- How the residual's variance divides, over all contexts and reference tokens. The shares sum to 1.
-- Key: corpus, model, site, control
-- first, second: The shares of the token before, and of the token itself.
-- pair: That of their interaction.
-- context: That of the contexts, with their interactions with the tokens.
-- contexts, reference_tokens: The size of the grid.
SELECT run, r.corpus, r.model, site, depth, control, first, second, pair, context, contexts, reference_tokens
FROM pair_runs r JOIN stored.pair_variance USING (run)
