-- What a probe that is retrained after one eraser still finds (4.6).
-- Key: corpus, model, site, feature
-- eraser_rows, retrain_rows, validation_rows: Three sets of rows from different documents.
-- intact_f1: The probe's F1 on the validation rows with no erasure.
-- training_f1, validation_f1: Its F1 after erasure, on its own rows and on the validation rows:
--   the thesis's gamma and omega.
SELECT
    run, u.corpus, u.model, site, depth, feature, a, b, text,
    max(eraser_rows) AS eraser_rows, retrain_rows, validation_rows,
    arg_min(validation_f1, eraser_rows) AS intact_f1,
    arg_max(training_f1, eraser_rows) AS training_f1,
    arg_max(validation_f1, eraser_rows) AS validation_f1,
    mixed
FROM usage_features u JOIN stored.erasure_scores USING (run, feature)
GROUP BY ALL
