-- One run of `patch` that the other views of patching show. Runs with another --bos, --dtype or
-- choice of documents than the latest are left out.
-- Key: run
-- direction, metric, receivers, given, noise, blocks: As in patch_effects.
SELECT
    run, corpus, model, spec ->> 'direction' AS direction, coalesce(spec ->> 'metric', 'margin') AS metric,
    spec ->> 'receivers' AS receivers, spec ->> 'given' AS given, spec ->> '$.noise[0][0]' AS noise,
    coalesce((spec ->> 'window')::INTEGER, 1) AS blocks, spec ->> '$.versus_model.name' AS versus_model
FROM (
    SELECT *, json_array(bos, dtype, spec ->> 'sequences', spec ->> 'group_by')::VARCHAR AS reading
    FROM stored.manifests WHERE kind = 'patch' AND shown
)
QUALIFY reading = arg_max(reading, precedence) OVER (PARTITION BY corpus, model)
