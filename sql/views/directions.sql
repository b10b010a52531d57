-- One direction for a feature, from LanceDB.
-- Key: corpus, model, feature, site, context, negatives, kind
-- kind: logreg, a probe's weights.
-- vector, bias: The probe fires where the activation's dot product with vector, plus bias, is
--   above 0.
SELECT
    run, p.corpus, p.model, feature, p.a, p.b, site, depth, context, negatives,
    d.kind, vector, bias
FROM probe_attempts p JOIN stored.directions d USING (run, feature)
WHERE control = 'none'
