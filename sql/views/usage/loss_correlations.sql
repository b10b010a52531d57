-- The rank correlation of the change in loss with a property of the features.
-- Key: corpus, model, site, measure, against
-- measure: change, own_change or excess, from loss_effects.
-- against: count; the unweighted or weighted advantage, once `residb advantage` has run; or
--   dimensionality among the latest matched probes at that site, once `residb geometry` has.
WITH provenance AS (SELECT run, settings, struct_pack(bos, dtype) AS reading FROM runs),
properties AS (
    SELECT corpus, model, site, feature, 'dimensionality' AS against, normalised AS y, run
    FROM dimensionality WHERE negatives = 'matched'
    QUALIFY context = min(context) OVER (PARTITION BY corpus, model, site)
    UNION ALL
    SELECT corpus, model, site, feature, against, if(against = 'weighted', weighted, unweighted), v.run
    FROM usage_features JOIN bigram_advantage v USING (corpus, model, a, b),
        unnest(['unweighted', 'weighted']) t(against)
    WHERE experiment = 'loss' AND method = 'model'
    UNION ALL
    SELECT corpus, model, site, feature, 'count', count, run
    FROM usage_features JOIN features USING (corpus, feature) WHERE experiment = 'loss'
),
wide AS (
    SELECT
        corpus, model, site, depth, change, own_change, excess, against, y, [a, b] AS clusters,
        bool_or(e.mixed OR erased.reading <> other.reading) OVER study
            OR (against <> 'count' AND count(DISTINCT other.settings) OVER study > 1) AS mixed
    FROM loss_effects e
    JOIN properties p USING (corpus, model, site, feature)
    JOIN provenance erased ON erased.run = e.run
    JOIN provenance other ON other.run = p.run
    WINDOW study AS (PARTITION BY corpus, model, site, against)
),
paired AS (
    SELECT struct_pack(corpus, model, site, depth, mixed, measure, against) AS study, x, y, clusters
    FROM (UNPIVOT wide ON change, own_change, excess INTO NAME measure VALUE x)
)
FROM spearman_by('paired')
