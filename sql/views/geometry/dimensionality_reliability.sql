-- How well two refits on disjoint rows agree about dimensionality. It caps any correlation.
-- Key: corpus, model, site, context, negatives
-- spearman: The rank correlation of the two halves' dimensionalities.
-- reliability: That of their mean, by Spearman-Brown: 2r / (1 + r), and 0 if r is below 0.
-- median_cosine: The median cosine of a feature's two directions.
WITH paired AS (
    SELECT
        struct_pack(run, corpus, model, site, depth, context, negatives) AS study,
        half_1 AS x, half_2 AS y
    FROM dimensionality
),
cosines AS (SELECT run, median(cosine) AS median_cosine FROM stored.half_cosines GROUP BY ALL)
SELECT * EXCLUDE (p_value), if(spearman < 0, 0, 2 * spearman / (1 + spearman)) AS reliability
FROM spearman_by('paired') JOIN cosines USING (run)
