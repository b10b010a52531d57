-- Do the ranks of dimensionality hold when only a random subset of directions is known (3.3.2)?
-- Key: corpus, model, site, context, negatives, size, repeat
-- size, repeat: The subset's size, and which draw it is.
-- spearman: The rank correlation of dimensionality in the subset with that in the whole set.
WITH paired AS (
    SELECT
        struct_pack(
            run, corpus := g.corpus, model := g.model, site, depth, context, negatives, size, repeat
        ) AS study,
        s.normalised AS x, d.normalised AS y
    FROM geometry_runs g
    JOIN stored.subsamples s USING (run)
    JOIN stored.dimensionalities d USING (run, feature)
    WHERE d.estimate = 'all'
)
SELECT * EXCLUDE (n, p_value) FROM spearman_by('paired')
