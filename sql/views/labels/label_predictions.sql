-- What a label's probe predicted for one row that it was not fitted on.
-- Key: corpus, model, label, site, pool, method, k, test_corpus, seed, sequence, position
-- document, sequence, position: The row, in test_corpus if there is one. For a document's label,
--   the position is the last that was read.
-- fold: The fold in which it was scored. Null with --split-column and --test-on.
-- truth, predicted: As text. Cast numbers with ::DOUBLE.
-- score: For two classes, the positive's logit. For more, the predicted class's log-probability.
--   For a number, the prediction.
-- flagged: For two classes, whether its score is over the threshold. Null if there is none.
-- passage: The document's text, or the text around the position with its token in brackets.
SELECT run, r.corpus, r.model, label, site, depth, pool, method, k, seed, test_corpus, task,
    document, sequence, position, fold, truth, predicted, score, passage, flagged
FROM label_runs r JOIN stored.label_predictions USING (run, seed)
