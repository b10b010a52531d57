-- One direction for a feature or an SAE's latent, from LanceDB.
-- Key: corpus, model, feature, site, context, negatives, kind
-- kind: logreg, a probe's weights; or latent, a decoder row, whose feature is DICTIONARY/LATENT.
-- vector, bias: The probe fires where the activation's dot product with vector, plus bias, is
--   above 0. A latent has no bias.
SELECT
    run, p.corpus, p.model, feature, p.a, p.b, site, depth, context, negatives,
    d.kind, vector, bias
FROM probe_attempts p JOIN stored.directions d USING (run, feature)
WHERE control = 'none'
UNION ALL BY NAME
SELECT run, s.corpus, s.model, feature, site, depth, kind, vector
FROM stored.dictionaries s JOIN stored.directions USING (run, dictionary)
