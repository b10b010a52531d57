SELECT depth, text, eraser_rows, retrain_rows, validation_rows, intact_f1, training_f1, validation_f1, run
FROM erasure_scores ORDER BY eraser_rows DESC, feature
