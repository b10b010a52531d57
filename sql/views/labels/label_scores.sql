-- One score of a label's probe, or of a control, on rows that it was not fitted on. A control stays
-- when the probe is repeated without it, as long as the rows and folds are the same.
-- Key: corpus, model, label, site, pool, method, k, test_corpus, seed, control, metric
-- control: none for the result; baseline, the commonest class or the mean; shuffled, permuted
--   labels; length, the text's length; tokens, a bag of tokens or a word's own commonest label; or random-weights.
-- metric: accuracy, f1 and auc_roc for classes; r2 and spearman for a number. Of more than two
--   classes, f1 and auc_roc are means over the classes. Two classes also have recall_at_fpr and
--   false_alarms, which are the shares of the positives and of the negatives that are flagged.
-- negatives: The independent negatives that set the threshold.
-- value, low, high: The score, with a 95% interval over documents. auc_roc and spearman are means
--   over the folds, and the others are over all folds' test rows.
-- difference, difference_low, difference_high: In a control's row, the result less the control,
--   with a paired 95% interval.
-- dictionary: The SAE whose latents were probed. The site is then latents:NAME.
-- n, groups: The rows that were scored, and the groups that they fall in. Intervals are over those.
-- group_by: The column whose values made the groups, if there was one.
WITH agreeing AS (
    FROM label_attempts
    QUALIFY design = arg_max(design, precedence)
        OVER (PARTITION BY corpus, model, label, site, pool, method, k, test_corpus, seed)
),
scores AS (
    SELECT a.*, control, metric, value, low, high, n, difference, difference_low, difference_high,
        coalesce(groups, n) AS groups, negatives
    FROM agreeing a JOIN stored.label_scores USING (run, seed)
    QUALIFY is_latest(a.precedence, a.corpus, a.model, label, site, pool, method, k, test_corpus, (seed, control))
)
SELECT
    run, corpus, model, label, site, depth, pool, method, k, seed, test_corpus,
    control, metric, value, low, high, n,
    count(DISTINCT design) OVER (PARTITION BY corpus, model, label, pool, method, test_corpus) > 1 AS mixed,
    difference, difference_low, difference_high, dictionary, groups, group_by, fpr, calibrated_on, negatives
FROM scores
