-- Does a dictionary find frequent or high-advantage bigrams first? One rank correlation.
-- Key: corpus, model, site, feature_set, dictionary, measure, against
-- measure: f1, from feature_coverage; or gain, that less the F1 of the current token alone.
-- against: count, or the unweighted or weighted advantage.
WITH advantages AS (
    SELECT corpus, model, a, b, settings
    FROM bigram_advantage JOIN (SELECT run, settings FROM runs) USING (run) WHERE method = 'model'
),
wide AS (
    SELECT
        corpus, model, site, depth, feature_set, dictionary,
        f1, f1 - token_f1 AS gain, count::DOUBLE AS count, unweighted, weighted,
        count(DISTINCT settings) OVER (PARTITION BY corpus, model, site, feature_set) > 1 AS unlike
    FROM feature_coverage LEFT JOIN advantages USING (corpus, model, a, b)
    WHERE counted AND a IS NOT NULL
),
by_measure AS (UNPIVOT wide ON f1, gain INTO NAME measure VALUE x),
pairs AS (UNPIVOT by_measure ON count, unweighted, weighted INTO NAME against VALUE y),
paired AS (
    SELECT
        struct_pack(
            corpus, model, site, depth, feature_set, dictionary, measure, against,
            mixed := unlike AND against <> 'count'
        ) AS study,
        x, y
    FROM pairs
)
SELECT * EXCLUDE (mixed), mixed FROM spearman_by('paired')
