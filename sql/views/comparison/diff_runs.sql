-- The latest `diff` of two models on a corpus. The other views of `diff` go through this one.
-- Key: corpus, model, versus_model
-- positions: The positions that both models read.
SELECT run, corpus, model, spec ->> '$.versus_model.name' AS versus_model, (facts ->> 'tokens')::BIGINT AS positions
FROM stored.manifests WHERE kind = 'diff' AND shown
QUALIFY is_latest(precedence, corpus, model, versus_model)
