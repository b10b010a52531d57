-- How well two measures of advantage agree: two models, or a model and the counts.
-- Key: corpus, measure, model, other
-- measure: unweighted or weighted.
-- other: Another model, or "counts".
WITH measured AS (
    UNPIVOT (SELECT corpus, model, method, a, b, unweighted, weighted FROM bigram_advantage)
    ON unweighted, weighted INTO NAME measure VALUE advantage
),
paired AS (
    SELECT
        corpus, measure, x.model, if(y.method = 'model', y.model, 'counts') AS other,
        x.advantage AS x, y.advantage AS y
    FROM measured x JOIN measured y USING (corpus, measure, a, b)
    WHERE x.method = 'model' AND if(y.method = 'model', x.model < y.model, x.model = y.model)
),
ranked AS (
    SELECT corpus, measure, model, other, spearman_of(list(x), list(y)) AS spearman, count(*) AS n
    FROM paired GROUP BY ALL
)
SELECT *, correlation_p(spearman, n) AS p_value FROM ranked
