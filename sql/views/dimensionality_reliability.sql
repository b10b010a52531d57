-- How well two refits on disjoint rows agree about dimensionality. It caps any correlation.
-- Key: corpus, model, site, context, negatives
-- spearman: The rank correlation of the two halves' dimensionalities.
-- reliability: That of their mean, by Spearman-Brown: 2r / (1 + r).
-- median_cosine: The median cosine of a feature's two directions.
WITH agreement AS (
    SELECT
        run, corpus, model, site, depth, context, negatives,
        spearman_of(list(half_1), list(half_2)) AS spearman,
        count(*) AS n,
        median(half_cosine) AS median_cosine
    FROM dimensionality WHERE half_1 IS NOT NULL AND half_2 IS NOT NULL GROUP BY ALL
)
SELECT *, 2 * spearman / nullif(1 + spearman, 0) AS reliability FROM agreement
