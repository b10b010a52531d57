-- What a retrained probe finds after erasure, against the eraser's rows (figure 4.2). Eraser,
-- retraining and validation rows come from different documents. A feature's longest curve shows.
-- Key: corpus, model, site, feature, eraser_rows
-- eraser_rows: The rows that the eraser was fitted on; 0 is no erasure.
-- retrain_rows, validation_rows: The rows that the probe is fitted on, and its test rows.
-- training_f1, validation_f1: Its F1 on those, the thesis's gamma and omega.
WITH longest AS (
    SELECT run, feature, count(*) AS points FROM stored.erasure_scores GROUP BY ALL
),
chosen AS (
    FROM stored.usage_features JOIN longest USING (run, feature)
    QUALIFY row_number() OVER (
        PARTITION BY corpus, model, site, feature ORDER BY points DESC, chosen_at DESC
    ) = 1
)
SELECT
    run, c.corpus, c.model, site, depth, feature, text,
    eraser_rows, retrain_rows, validation_rows, training_f1, validation_f1
FROM chosen c JOIN stored.erasure_scores USING (run, feature)
