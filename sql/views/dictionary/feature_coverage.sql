-- Which latent covers one feature, and how well on test documents. The latent is chosen on
-- training documents, and one threshold for the whole dictionary on validation documents.
-- Key: corpus, model, site, feature_set, dictionary, feature
-- kind: sae, or the baseline.
-- threshold, latent, links: As in latent_scores.
-- positives: The test positions with the feature.
-- f1: That latent's test F1. Null without positives.
-- validation_coverage: The dictionary's mean F1 on validation documents, to choose an SAE by.
-- counted: Whether it has min_positives of those, and so counts towards coverage.
-- token_f1: The F1 of the current token alone, if that baseline was scored.
-- rank: A bigram's rank by count.
-- unweighted, weighted: Its advantage from the model, once `residb advantage` has run.
WITH thresholds AS (
    SELECT run, threshold, avg(f1) AS validation_coverage
    FROM latent_scores WHERE split = 'validation' GROUP BY run, threshold
    QUALIFY 1 = row_number() OVER (PARTITION BY run ORDER BY round(avg(f1), 12) DESC, threshold)
),
advantages AS (
    SELECT corpus, model, a, b, unweighted, weighted FROM bigram_advantage WHERE method = 'model'
),
tested AS (
    SELECT
        run, feature, threshold, latent, links, positives, validation_coverage,
        if(positives > 0, f1, NULL) AS f1
    FROM latent_scores JOIN thresholds USING (run, threshold) WHERE split = 'test'
)
SELECT
    run, corpus, model, site, depth, feature_set, dictionary, r.kind, legal_rate,
    feature, a, b, text, threshold, latent, links, positives, f1, validation_coverage,
    positives >= greatest(1, getvariable('min_positives')) AS counted,
    max(f1) FILTER (r.kind = 'token')
        OVER (PARTITION BY corpus, model, site, feature_set, feature) AS token_f1,
    count, rank, unweighted, weighted
FROM coverage_runs r
JOIN tested USING (run)
JOIN features USING (corpus, feature)
LEFT JOIN advantages USING (corpus, model, a, b)
