-- One model that some run has used.
-- Key: model
-- revision: The hub's commit; null for a folder.
-- step: The training step, from a name that ends in stepN or checkpoint-N; otherwise null.
-- series: Its name without that step, which the checkpoints of one training run share.
-- parameters: Its weights. Null until trace, probe-labels, behaviour or patch has used it, and for
--   a checkpoint that is no safetensors file.
-- blocks, width: Its blocks, and the length of its residual.
WITH used AS (
    SELECT
        model, any_value(spec ->> '$.model.revision') AS revision,
        max((facts ->> 'parameters')::BIGINT) AS parameters,
        max((spec ->> '$.model.n_layers')::INTEGER) AS blocks,
        max((spec ->> '$.model.d_model')::INTEGER) AS width,
        regexp_extract(model, '^(.*?)[-_@/]?(?:step|checkpoint)[-_]?([0-9]+)(?:-tokens.*)?$', ['series', 'step']) AS named
    FROM stored.manifests WHERE shown AND model NOTNULL GROUP BY model
)
SELECT
    model, revision, try_cast(named.step AS BIGINT) AS step, if(step ISNULL, model, named.series) AS series,
    parameters, blocks, width
FROM used
