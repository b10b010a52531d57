WITH scores AS (
    SELECT
        corpus, pool, test_corpus LIKE '%-long' AS is_long, metric, value,
        format('{:.2f} ({:.2f} to {:.2f})', value, low, high) AS said
    FROM label_scores WHERE control = 'none'
)
SELECT
    corpus AS "Set", pool AS "Pooling",
    max(value) FILTER (NOT is_long AND metric = 'auc_roc') AS "Short: AUC",
    max(said) FILTER (NOT is_long AND metric = 'recall_at_fpr') AS "Recall",
    max(value) FILTER (NOT is_long AND metric = 'false_alarms') AS "False alarms",
    max(value) FILTER (is_long AND metric = 'auc_roc') AS "Long: AUC",
    max(said) FILTER (is_long AND metric = 'recall_at_fpr') AS "Recall ",
    max(value) FILTER (is_long AND metric = 'false_alarms') AS "False alarms "
FROM scores GROUP BY corpus, pool ORDER BY corpus DESC, list_position(['last', 'mean', 'max', 'attention'], pool)
