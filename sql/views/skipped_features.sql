-- One feature that could not be probed, with the reason.
-- Key: corpus, model, feature, site, context, negatives
-- text: An n-gram's text, or else the feature's name.
-- count: The positions from 1 on at which it is present.
-- reason: What it lacks.
SELECT run, corpus, model, feature, a, b, text, count, site, depth, context, negatives, reason
FROM probe_attempts
WHERE reason IS NOT NULL AND control = 'none'
