-- Does a dictionary find frequent or high-advantage bigrams first? One rank correlation.
-- Key: corpus, model, site, feature_set, dictionary, measure, against
-- measure: f1, from feature_coverage; or gain, that less the F1 of the current token alone.
-- against: count, or the unweighted or weighted advantage.
WITH advantages AS (
    SELECT corpus, model, a, b, settings, bos, dtype
    FROM bigram_advantage JOIN (SELECT run, settings, bos, dtype FROM runs) USING (run)
    WHERE method = 'model'
),
wide AS (
    SELECT
        corpus, model, site, depth, feature_set, dictionary, [a, b] AS clusters,
        f1, f1 - token_f1 AS gain, count::DOUBLE AS count, unweighted, weighted,
        count(DISTINCT v.settings) OVER study > 1
            OR coalesce(bool_or(v.bos <> scored.bos OR v.dtype <> scored.dtype) OVER study, false) AS unlike
    FROM feature_coverage
    JOIN (SELECT run, bos, dtype FROM runs) scored USING (run)
    LEFT JOIN advantages v USING (corpus, model, a, b)
    WHERE counted AND a IS NOT NULL
    WINDOW study AS (PARTITION BY corpus, model, site, feature_set)
),
by_measure AS (UNPIVOT wide ON f1, gain INTO NAME measure VALUE x),
pairs AS (UNPIVOT by_measure ON count, unweighted, weighted INTO NAME against VALUE y),
paired AS (
    SELECT
        struct_pack(
            corpus, model, site, depth, feature_set, dictionary, measure, against,
            mixed := unlike AND against <> 'count'
        ) AS study,
        x, y, clusters
    FROM pairs
)
SELECT * EXCLUDE (mixed), mixed FROM spearman_by('paired')
