-- One run's probing of a label at one site, for one seed, whether or not it is the latest.
-- Key: run, seed
-- task: classes or number.
-- positive: Of two classes, the one that f1, auc_roc, score and the direction are of.
-- folds, group_by, split_column: How the rows were divided.
-- design: Equal for runs whose scores can stand side by side.
-- precedence: As in runs.
SELECT
    run, corpus, model, spec ->> 'label' AS label, spec ->> 'site' AS site,
    (spec ->> 'depth')::INTEGER AS depth, spec ->> 'pool' AS pool, spec ->> 'method' AS method,
    (spec ->> 'k')::INTEGER AS k, spec ->> 'test_on' AS test_corpus,
    unnest((spec -> 'seeds')::INTEGER[]) AS seed, spec ->> 'task' AS task,
    if(json_array_length(spec -> 'classes') = 2, spec -> 'classes' ->> 1, NULL) AS positive,
    (spec ->> 'folds')::INTEGER AS folds, spec ->> 'group_by' AS group_by,
    spec ->> 'split_column' AS split_column, spec ->> 'dictionary' AS dictionary, bos, dtype, precedence,
    concat_ws(' ', spec ->> 'rows', task, folds, bos, dtype, version, spec ->> 'drop_outliers', spec ->> 'at', spec ->> 'fpr', spec ->> 'calibrate_on') AS design,
    (spec ->> '$.resolved.fpr')::DOUBLE AS fpr, spec ->> 'calibrate_on' AS calibrated_on, (facts ->> 'threshold')::DOUBLE AS threshold
FROM stored.manifests WHERE kind = 'labels' AND shown
