-- The actual size of one part of a probe's data (2.3).
-- Key: corpus, model, feature, site, context, negatives, split, role
-- role: positive; 1-negative, with a positive's previous token; 2-negative, with its current
--   token; and for features other than bigrams twin, with both, and unrelated, with neither.
-- rows: How many rows it has.
-- swapped: How many of them are half-adversarial.
SELECT
    p.run, p.corpus, p.model, feature, a, b, site, depth, context, negatives,
    split, role, rows, swapped
FROM probe_attempts p JOIN stored.set_sizes z ON z.run = p.sample AND z.slot = p.slot
WHERE control = 'none'
