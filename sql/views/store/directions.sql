-- One direction for a feature, a label, a pair or an SAE's latent, from LanceDB.
-- Key: corpus, model, feature, site, context, negatives, kind, pool
-- kind: logreg, a probe's weights; latent, a decoder row, whose feature is DICTIONARY/LATENT;
--   pair, a bigram's own code, whose feature is pair:A,B; das, class-mean or class-probe, a subspace
--   of `interchange` or one of its orthonormal rows, whose feature is its name; or
--   the method of a label's latest probe, such as linear or linear-k4, whose feature is
--   label:LABEL or label:LABEL=CLASS.
-- vector, bias: The probe fires where the activation's dot product with vector, plus bias, is
--   above 0. Only probes have a bias.
-- signal: Its name in every command, such as probe:label:number@3 or latent:SAE.900.
WITH every_kind AS (
SELECT
    run, p.corpus, p.model, feature, p.a, p.b, site, depth, context, negatives,
    d.kind, vector, bias
FROM probe_attempts p JOIN stored.directions d USING (run, feature)
WHERE control = 'none'
UNION ALL BY NAME
SELECT run, s.corpus, s.model, feature, coalesce(writes, site) AS site, depth, kind, vector
FROM stored.dictionaries s JOIN stored.directions USING (run, dictionary)
UNION ALL BY NAME
SELECT run, r.corpus, r.model, feature, site, depth, kind, vector, bias, pool
FROM (
    SELECT DISTINCT run, label_runs.corpus, label_runs.model, label, site, depth, pool, method, k, precedence
    FROM label_runs JOIN (SELECT run, precedence FROM runs) USING (run)
    QUALIFY is_latest(precedence, corpus, model, label, site, pool, method, k)
) r
JOIN stored.directions USING (run)
UNION ALL BY NAME
SELECT run, r.corpus, r.model, feature, a, b, site, depth, kind, vector
FROM pair_runs r JOIN stored.directions USING (run)
UNION ALL BY NAME
SELECT run, s.corpus, s.model, feature, site, depth, kind, vector
FROM (FROM stored.subspace_axes QUALIFY is_latest(precedence, corpus, model, subspace)) s
JOIN stored.directions USING (run, feature)
)
SELECT *, CASE
    WHEN kind = 'latent' THEN 'latent:' || regexp_replace(feature, '/([0-9]+)$', '.\1')
    WHEN kind IN ('das', 'class-mean', 'class-probe') THEN feature
    ELSE if(kind = 'pair', '', 'probe:') || feature || '@' || if(site LIKE '%hook_resid_p%', depth::VARCHAR, site)
END AS signal
FROM every_kind
