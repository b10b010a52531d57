SELECT DISTINCT
    run, corpus, model, precedence, document, coalesce(spec ->> 'metric', 'margin') AS metric,
    if(verb ISNULL, NULL, m.size) AS size, coalesce(verb || ' ' || m.size, 'counterfactual') AS condition,
    if(verb ISNULL, 'none', control) AS control, if(verb ISNULL, 0, draw) AS draw,
    CASE verb WHEN 'keep' THEN alone WHEN 'remove' THEN removed ELSE counterfactual END AS value,
    value - intact AS change
FROM stored.circuit_margins m JOIN (SELECT run, spec FROM stored.manifests) USING (run),
    unnest(['keep', 'remove', NULL]) t(verb)
