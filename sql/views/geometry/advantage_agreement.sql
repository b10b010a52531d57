-- How well two measures of advantage agree: two models, or a model and the counts.
-- Key: corpus, measure, model, other
-- measure: unweighted or weighted.
-- other: Another model, or "counts".
WITH measured AS (
    UNPIVOT (
        SELECT
            corpus, model, method, a, b, unweighted, weighted, bos, dtype,
            count(DISTINCT settings) OVER (PARTITION BY corpus, model, method) > 1 AS mixed
        FROM bigram_advantage JOIN (SELECT run, settings, bos, dtype FROM runs) USING (run)
    ) ON unweighted, weighted INTO NAME measure VALUE advantage
),
paired AS (
    SELECT
        struct_pack(
            corpus, measure, model := x.model, other := if(y.method = 'model', y.model, 'counts'),
            mixed := x.mixed OR y.mixed
                OR (y.method = 'model' AND (x.bos, x.dtype) <> (y.bos, y.dtype))
        ) AS study,
        x.advantage AS x, y.advantage AS y, [a, b] AS clusters
    FROM measured x JOIN measured y USING (corpus, measure, a, b)
    WHERE x.method = 'model' AND if(y.method = 'model', x.model < y.model, x.model = y.model)
),
whole AS (
    SELECT * REPLACE (struct_update(study, mixed := bool_or(study.mixed) OVER (
        PARTITION BY study.corpus, study.measure, study.model, study.other
    )) AS study)
    FROM paired
)
FROM spearman_by('whole')
