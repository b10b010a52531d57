-- One vector of `mean` or `diff`.
-- Key: run, depth
-- name: The direction is vector:NAME@DEPTH. Of several runs with one name, the latest has it.
-- depth: Null for a sum of heads and MLPs, which serves at any depth.
-- norm, vector: Its length, and its numbers.
-- positions: The positions that it is the mean of.
SELECT
    run, v.corpus, v.model, name, depth, norm, positions, spec ->> '$.versus_model.name' AS versus_model, vector
FROM stored.mean_vectors v JOIN stored.manifests USING (run)
