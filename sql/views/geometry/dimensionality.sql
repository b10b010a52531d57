-- One direction's dimensionality among the others of its run (3.3.2), beside what it may
-- depend on (figures 3.3 and 3.4).
-- Key: corpus, model, site, context, negatives, feature
-- normalised: 1 / the sum of its squared cosines with all directions, itself included.
-- unnormalised: |w|^2 / the sum of the squared projections of all directions on it.
-- half_1, half_2: Normalised dimensionality from two refits on disjoint rows, of equal size for
--   all features. Null if the feature has too few rows, and for mined probes.
-- half_cosine: The cosine of those two refits.
-- rank: A bigram's rank by count.
-- a_norm, b_norm: The norms of its tokens' embeddings.
-- unweighted, weighted: Its advantage, from the model.
WITH estimates AS (
    SELECT
        run, feature,
        max(normalised) FILTER (estimate = 'all') AS normalised,
        max(unnormalised) FILTER (estimate = 'all') AS unnormalised,
        max(normalised) FILTER (estimate = 'half-1') AS half_1,
        max(normalised) FILTER (estimate = 'half-2') AS half_2
    FROM stored.dimensionalities GROUP BY ALL
)
SELECT
    g.run, g.corpus, g.model, site, depth, context, negatives, e.feature, f.a, f.b,
    coalesce(f.text, e.feature) AS text,
    normalised, unnormalised, half_1, half_2, h.cosine AS half_cosine,
    f.count, f.rank, na.norm AS a_norm, nb.norm AS b_norm,
    unweighted, unweighted * frequency AS weighted
FROM geometry_runs g
JOIN estimates e ON e.run = g.run
LEFT JOIN named_directions f ON f.corpus = g.corpus AND f.feature = e.feature
LEFT JOIN stored.half_cosines h ON h.run = g.run AND h.feature = e.feature
LEFT JOIN stored.embedding_norms na ON na.run = g.embeddings AND na.token = f.a
LEFT JOIN stored.embedding_norms nb ON nb.run = g.embeddings AND nb.token = f.b
LEFT JOIN stored.bigram_counts n ON n.corpus = g.corpus AND n.a = f.a AND n.b = f.b
LEFT JOIN stored.advantages v
    ON v.run = g.advantage AND v.method = 'model' AND v.a = f.a AND v.b = f.b
