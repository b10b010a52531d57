-- One seed's latest probing of a label at one site. The other views of labels go through this one.
-- Key: corpus, model, label, site, pool, method, k, test_corpus, seed
-- task: classes or number.
-- positive: Of two classes, the one that f1, auc_roc, score and the direction are of.
-- folds, group_by, split_column: How the rows were divided.
WITH seeded AS (
    SELECT
        run, corpus, model, spec ->> 'label' AS label, spec ->> 'site' AS site,
        (spec ->> 'depth')::INTEGER AS depth, spec ->> 'pool' AS pool, spec ->> 'method' AS method,
        (spec ->> 'k')::INTEGER AS k, spec ->> 'test_on' AS test_corpus,
        unnest((spec -> 'seeds')::INTEGER[]) AS seed, spec ->> 'task' AS task,
        if(json_array_length(spec -> 'classes') = 2, spec -> 'classes' ->> 1, NULL) AS positive,
        (spec ->> 'folds')::INTEGER AS folds, spec ->> 'group_by' AS group_by,
        spec ->> 'split_column' AS split_column, bos, dtype, precedence,
        [spec ->> 'rows', task, folds::VARCHAR, bos::VARCHAR, dtype] AS design
    FROM stored.manifests WHERE kind = 'labels' AND shown
),
latest AS (
    FROM seeded
    QUALIFY is_latest(precedence, corpus, model, label, site, pool, method, k, test_corpus, seed)
)
SELECT
    * EXCLUDE (precedence, design),
    count(DISTINCT design) OVER (PARTITION BY corpus, model, label, pool, method, test_corpus) > 1 AS mixed
FROM latest
