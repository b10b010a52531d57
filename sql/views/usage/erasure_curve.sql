-- What a retrained probe finds after erasure, against the eraser's rows (figure 4.2). Eraser,
-- retraining and validation rows come from different documents. The run is that of erasure_scores.
-- Key: corpus, model, site, feature, eraser_rows
-- eraser_rows: The rows that the eraser was fitted on; 0 is no erasure.
-- retrain_rows, validation_rows: The rows that the probe is fitted on, and its test rows.
-- training_f1, validation_f1: Its F1 on those, the thesis's gamma and omega.
SELECT
    run, u.corpus, u.model, site, depth, feature, text,
    eraser_rows, retrain_rows, validation_rows, training_f1, validation_f1
FROM usage_features u JOIN stored.erasure_scores USING (run, feature)
