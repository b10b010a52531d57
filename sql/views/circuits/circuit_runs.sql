-- The latest circuit of a task at one level. The other views of circuits go through this one.
-- Key: corpus, model, level, metric, versus_model
-- level: nodes, edges, neurons or latents.
-- method: How its parts' effects were estimated: integrated, attribution or relevance.
-- ranked_by: What they were ranked by: the absolute or the signed effect.
-- ranking: The run that ranked them.
SELECT
    run, corpus, model, spec ->> 'level' AS level, spec ->> 'method' AS method,
    inputs ->> 'ranking' AS ranking, bos, dtype, coalesce(spec ->> 'metric', 'margin') AS metric,
    coalesce(spec ->> 'ranking', 'absolute') AS ranked_by, spec ->> '$.versus_model.name' AS versus_model
FROM stored.manifests WHERE kind = 'circuit' AND shown
QUALIFY is_latest(precedence, corpus, model, level, metric, versus_model)
