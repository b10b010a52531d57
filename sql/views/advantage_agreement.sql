-- How well two measures of advantage agree: two models, or a model and the counts.
-- Key: corpus, measure, model, other
-- measure: unweighted or weighted.
-- other: Another model, or "counts".
WITH measured AS (
    UNPIVOT (
        SELECT
            corpus, model, method, a, b, unweighted, weighted,
            count(DISTINCT settings) OVER (PARTITION BY corpus, model, method) > 1 AS mixed
        FROM bigram_advantage JOIN (SELECT run, settings FROM runs) USING (run)
    ) ON unweighted, weighted INTO NAME measure VALUE advantage
),
paired AS (
    SELECT
        struct_pack(
            corpus, measure, model := x.model, other := if(y.method = 'model', y.model, 'counts'),
            mixed := x.mixed OR y.mixed
        ) AS study,
        x.advantage AS x, y.advantage AS y
    FROM measured x JOIN measured y USING (corpus, measure, a, b)
    WHERE x.method = 'model' AND if(y.method = 'model', x.model < y.model, x.model = y.model)
)
FROM spearman_by('paired')
