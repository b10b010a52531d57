-- One of a unit's strongest positions, at most one from a document. Position 0 is left out, and so
-- are those where a latent is 0.
-- Key: corpus, model, site, dictionary, unit, rank
-- dictionary: The SAE; null for a site's own coordinates.
-- unit: Its index, from 0.
-- rank: By value, from 1. Ties go to the lower sequence.
-- value: The unit's activation there.
SELECT t.run, t.corpus, t.model, t.site, depth, t.dictionary, t.unit, signal, rank, sequence, position, value
FROM stored.top_activations t
JOIN unit_statistics u
    ON (u.run, u.site, u.unit) = (t.run, t.site, t.unit) AND u.dictionary IS NOT DISTINCT FROM t.dictionary
