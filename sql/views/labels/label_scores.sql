-- One score of a label's probe, or of a control, on rows that it was not fitted on.
-- Key: corpus, model, label, site, pool, method, k, test_corpus, seed, control, metric
-- control: none for the result; baseline, the commonest class or the mean; shuffled, permuted
--   labels; tokens, a bag of tokens or a word's own commonest label; or random-weights.
-- metric: accuracy, f1 and auc_roc for classes; r2 and spearman for a number. Of more than two
--   classes, f1 and auc_roc are means over the classes.
-- value, low, high: The score over all folds' test rows, with a 95% interval over documents.
-- n: The rows that were scored.
SELECT run, r.corpus, r.model, label, site, depth, pool, method, k, seed, test_corpus,
    control, metric, value, low, high, n, mixed
FROM label_runs r JOIN stored.label_scores USING (run, seed)
