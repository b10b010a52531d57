-- What a probe of two classes, or a control, flags when its threshold is set for one rate.
-- Key: corpus, model, label, site, pool, method, k, test_corpus, seed, control, fpr
-- control: As in label_scores.
-- fpr: The rate of false alarms that the threshold was set for.
-- false_alarms, recall: The shares of the scored negatives and positives that it then flags.
-- asked: The rate of --fpr.
SELECT run, r.corpus, r.model, label, site, depth, pool, method, k, seed, test_corpus, control, c.fpr, false_alarms, recall, r.fpr AS asked
FROM label_runs r JOIN stored.label_curves c USING (run, seed)
