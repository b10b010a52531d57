-- Do the ranks of dimensionality hold when only a random subset of directions is known (3.3.2)?
-- Key: corpus, model, site, context, negatives, size, repeat
-- size, repeat: The subset's size, and which draw it is.
-- spearman: The rank correlation of dimensionality in the subset with that in the whole set.
SELECT
    run, g.corpus, g.model, site, depth, context, negatives, size, repeat,
    spearman_of(list(s.normalised), list(d.normalised)) AS spearman
FROM geometry_runs g
JOIN stored.subsamples s USING (run)
JOIN stored.dimensionalities d USING (run, feature)
WHERE d.estimate = 'all' AND d.normalised IS NOT NULL
GROUP BY ALL
