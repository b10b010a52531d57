-- One feature that could not be probed, with the reason.
-- Key: corpus, model, feature, site, context, negatives
-- count: The positions from 1 on at which it is present.
-- reason: What it lacks.
SELECT run, corpus, model, feature, a, b, text, count, site, depth, context, negatives, reason
FROM probe_attempts
WHERE reason IS NOT NULL AND control = 'none'
