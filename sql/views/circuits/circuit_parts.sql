-- One node or edge, ranked by the size of its estimated effect on the training prompts.
-- Key: corpus, model, level, source, target, input
-- level: nodes or edges.
-- source: A head or an MLP, or for an edge also the embedding.
-- target, input: A head with its query, key or value; or an MLP or the logits, whose input is
--   residual. Both are null for a node.
-- score: The estimated change in the margin if it alone came from the counterfactual.
-- rank: From 1. A circuit of size n holds the ranks up to n.
SELECT r.run, r.corpus, r.model, level, source, target, input, score, rank
FROM circuit_runs r JOIN stored.circuit_parts p ON p.run = r.ranking
