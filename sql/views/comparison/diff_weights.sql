-- How far the weights of one part moved between two models.
-- Key: corpus, model, versus_model, component
-- kind: head, mlp, embedding or unembedding. Off the fast path, attention takes the place of heads.
-- change: The Frobenius norm of the difference in its matrices, as a share of their own. A head has
--   its query, key, value and output matrices.
SELECT run, r.corpus, r.model, versus_model, component, kind, depth, change
FROM diff_runs r JOIN stored.diff_weights USING (run)
