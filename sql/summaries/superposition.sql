SELECT * EXCLUDE (metric, threshold) FROM superposition
WHERE metric = ? AND threshold = ?
ORDER BY corpus, model, kind, depth, site, context, negatives, control <> 'none', control
