-- Supported features in the order of their natural-frequency score (figure 3.1).
-- Key: corpus, model, kind, site, context, negatives, control, metric, rank
-- kind: bigram, trigram, sql or labels.
-- width: The site's dimension, d.
-- metric, score: f1 or auc_pr, and its value.
-- rank: From 1, the best score.
WITH measured AS (
    UNPIVOT (
        SELECT
            corpus, model, kind, site, depth, width, context, negatives, control,
            feature, a, b, f1, auc_pr, mixed
        FROM controlled_scores WHERE eval_set = 'natural' AND supported
    ) ON f1, auc_pr INTO NAME metric VALUE score
)
SELECT
    *,
    row_number() OVER (
        PARTITION BY corpus, model, kind, site, context, negatives, control, metric
        ORDER BY score DESC, feature
    ) AS rank
FROM measured
