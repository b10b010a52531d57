-- The rank correlation of the change in loss with a property of the features.
-- Key: corpus, model, site, measure, against
-- measure: change, own_change or excess, from loss_effects.
-- against: count; the unweighted or weighted advantage, once `residb advantage` has run; or
--   dimensionality among the latest matched probes at that site, once `residb geometry` has.
WITH dimensionalities AS (
    SELECT corpus, model, site, feature, normalised AS dimensionality
    FROM dimensionality WHERE negatives = 'matched'
    QUALIFY context = min(context) OVER (PARTITION BY corpus, model, site)
),
advantages AS (
    SELECT corpus, model, a, b, unweighted, weighted FROM bigram_advantage WHERE method = 'model'
),
wide AS (
    SELECT
        corpus, model, site, depth, change, own_change, excess, mixed,
        count::DOUBLE AS count, unweighted, weighted, dimensionality
    FROM loss_effects
    LEFT JOIN advantages USING (corpus, model, a, b)
    LEFT JOIN dimensionalities USING (corpus, model, site, feature)
    JOIN features USING (corpus, feature)
),
by_measure AS (UNPIVOT wide ON change, own_change, excess INTO NAME measure VALUE x),
pairs AS (
    UNPIVOT by_measure ON count, unweighted, weighted, dimensionality INTO NAME against VALUE y
),
paired AS (
    SELECT struct_pack(corpus, model, site, depth, mixed, measure, against) AS study, x, y FROM pairs
)
FROM spearman_by('paired')
