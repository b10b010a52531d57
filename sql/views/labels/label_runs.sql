-- One seed's latest probing of a label at one site. The other views of labels go through this one.
-- Key: corpus, model, label, site, pool, method, k, test_corpus, seed
-- task: classes or number.
-- positive: Of two classes, the one that f1, auc_roc, score and the direction are of.
-- folds, group_by, split_column: How the rows were divided.
WITH latest AS (
    FROM label_attempts
    QUALIFY is_latest(precedence, corpus, model, label, site, pool, method, k, test_corpus, seed)
)
SELECT
    * EXCLUDE (precedence, design),
    count(DISTINCT design) OVER (PARTITION BY corpus, model, label, pool, method, test_corpus) > 1 AS mixed
FROM latest
