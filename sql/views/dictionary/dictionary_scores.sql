-- One dictionary's coverage and reconstruction of a set of features, by one definition.
-- Key: corpus, model, site, feature_set, dictionary, variant
-- kind: sae, or the baseline.
-- tokens: The positions that an SAE was trained on.
-- variant: held-out chooses latents on training and thresholds on validation documents, and
--   scores on test documents. paper and reference, the paper's equations and its code, give
--   training coverage, and choose reconstruction's threshold on test documents. Only reference
--   scores a game's position 0.
-- features: Those in the mean: under held-out the ones with min_positives, and otherwise all.
-- coverage: The mean F1 of each feature's best latent.
-- reconstruction: The F1 of predicting a feature wherever a linked latent is on.
WITH pooled AS (
    SELECT
        run, coalesce(first_position, 1) AS start, split, threshold, count(*) AS features,
        avg(2 * hits / greatest(fired + positives, 1)) AS coverage,
        2 * sum(linked_hits) / greatest(sum(linked_fired + positives), 1) AS f1,
        2 * sum(linked_clean)
            / greatest(sum(2 * (linked_clean - linked_hits) + linked_fired + positives), 1)
            AS clean_f1
    FROM stored.latent_counts SEMI JOIN coverage_runs USING (run) GROUP BY ALL
),
of_reference AS (FROM pooled QUALIFY start = min(start) OVER (PARTITION BY run)),
validated AS (
    SELECT run, first(threshold ORDER BY f1 DESC, threshold) AS threshold
    FROM pooled WHERE split = 'validation' AND threshold < 1 GROUP BY run
),
best_thresholds AS (
    SELECT run, max(f1) AS f1 FROM latent_scores WHERE split = 'train' GROUP BY run, feature
),
coverages AS (
    SELECT
        run, 'held-out' AS variant,
        count(*) FILTER (counted) AS features, avg(f1) FILTER (counted) AS coverage
    FROM feature_coverage GROUP BY run
    UNION ALL SELECT run, 'paper', count(*), avg(f1) FROM best_thresholds GROUP BY run
    UNION ALL
    SELECT run, 'reference', max(features), max(coverage) FROM of_reference WHERE split = 'train'
    GROUP BY run
),
reconstructions AS (
    SELECT run, 'held-out' AS variant, f1 AS reconstruction
    FROM pooled JOIN validated USING (run, threshold) WHERE split = 'test' AND start = 1
    UNION ALL SELECT run, 'paper', board_f1 FROM coverage_runs
    UNION ALL
    SELECT run, 'reference', first(f1 ORDER BY clean_f1 DESC, threshold)
    FROM of_reference WHERE split = 'test' GROUP BY run
)
SELECT r.* EXCLUDE (sample, board_f1), variant, features, coverage, reconstruction
FROM coverage_runs r JOIN coverages USING (run) JOIN reconstructions USING (run, variant)
