-- The rank correlation of dimensionality with one property of the features (3.3.4, 3.3.8).
-- Key: corpus, model, site, context, negatives, estimate, against
-- estimate: normalised or unnormalised, from the probes; or equal-size, the mean of the two
--   normalised refits, in which rare and frequent features have the same number of rows.
-- against: count; rank; a_norm or b_norm; or the unweighted or weighted advantage.
WITH wide AS (
    SELECT
        run, corpus, model, site, depth, context, negatives, [a, b] AS clusters,
        normalised, unnormalised, (half_1 + half_2) / 2 AS "equal-size",
        count::DOUBLE AS count, rank::DOUBLE AS rank, a_norm, b_norm, unweighted, weighted
    FROM dimensionality
),
by_estimate AS (
    UNPIVOT wide ON normalised, unnormalised, "equal-size" INTO NAME estimate VALUE x
),
pairs AS (
    UNPIVOT by_estimate ON count, rank, a_norm, b_norm, unweighted, weighted
    INTO NAME against VALUE y
),
paired AS (
    SELECT
        struct_pack(run, corpus, model, site, depth, context, negatives, estimate, against) AS study,
        x, y, clusters
    FROM pairs
)
FROM spearman_by('paired')
