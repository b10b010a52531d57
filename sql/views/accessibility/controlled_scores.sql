-- One probe's scores on test documents, controls included. A probe fires when its logit is
-- above 0. Without positives, a row has only probing_recall and false positives.
-- Key: corpus, model, feature, site, context, negatives, control, eval_set
-- kind: bigram, trigram, sql, labels or board.
-- count: The positions from 1 on at which the feature is present in the corpus.
-- width: The site's dimension, d.
-- rows, positives: The positions scored, and those with the feature.
-- documents: The documents that hold those positives.
-- true_positives, false_positives: The positions at which the probe fires, rightly and wrongly.
-- precision: Null if the probe never fires.
-- recall, f1: At the threshold 0.
-- f1_low, f1_high: A 95% interval for F1 over documents. Null unless 3 hold a positive.
-- auc_pr: Average precision.
-- auc_pr_error: A bound on its error, which is 0 up to 1,024 positives.
-- entropy: The entropy of the labels, in nats per position.
-- v_information: The entropy less the probe's cross-entropy, after calibration on validation
--   documents (4.1.1). Null if those hold no positive.
-- probing_recall: Recall on the probing set's validation and test positives.
-- false_positives_per_million: Of the positions scored.
-- supported: Whether it has min_positives positives from min_documents documents.
SELECT
    run, p.corpus, p.model, feature, kind, a, b, text, count,
    site, depth, width, context, negatives, control, eval_set,
    rows, positives, documents, true_positives, false_positives,
    if(positives > 0, true_positives / nullif(true_positives + false_positives, 0), NULL)
        AS precision,
    true_positives / nullif(positives, 0) AS recall,
    if(positives > 0, 2 * true_positives / (true_positives + false_positives + positives), NULL)
        AS f1,
    f1_low, f1_high, auc_pr, auc_pr_error,
    entropy, entropy - cross_entropy AS v_information,
    probing_recall,
    1e6 * false_positives / nullif(rows, 0) AS false_positives_per_million,
    positives >= greatest(1, getvariable('min_positives'))
        AND documents >= getvariable('min_documents') AS supported,
    mixed
FROM probe_attempts p JOIN stored.scores s USING (run, feature)
