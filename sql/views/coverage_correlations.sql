-- Does a dictionary find frequent or high-advantage bigrams first? One rank correlation.
-- Key: corpus, model, site, feature_set, dictionary, measure, against
-- measure: f1, from feature_coverage; or gain, that less the F1 of the current token alone.
-- against: count, or the unweighted or weighted advantage.
WITH wide AS (
    SELECT
        corpus, model, site, depth, feature_set, dictionary,
        f1, f1 - token_f1 AS gain, count::DOUBLE AS count, unweighted, weighted
    FROM feature_coverage WHERE counted AND a IS NOT NULL
),
by_measure AS (UNPIVOT wide ON f1, gain INTO NAME measure VALUE x),
pairs AS (UNPIVOT by_measure ON count, unweighted, weighted INTO NAME against VALUE y),
paired AS (
    SELECT
        struct_pack(corpus, model, site, depth, feature_set, dictionary, measure, against) AS study,
        x, y
    FROM pairs
)
FROM spearman_by('paired')
