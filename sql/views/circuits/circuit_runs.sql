-- The latest circuit of a task at one level. The other views of circuits go through this one.
-- Key: corpus, model, level
-- level: nodes or edges.
-- method: How its parts were ranked: integrated or attribution.
-- ranking: The run that ranked them.
SELECT run, corpus, model, spec ->> 'level' AS level, spec ->> 'method' AS method, inputs ->> 'ranking' AS ranking, bos, dtype
FROM stored.manifests WHERE kind = 'circuit' AND shown
QUALIFY is_latest(precedence, corpus, model, level)
