-- Every natural-frequency score but a board's, with each feature's `place` by count.
SELECT
    s.run, s.corpus, s.model, feature, kind, site, depth, context, negatives, control, s.count, f1,
    f1_low, f1_high, positives, true_positives, false_positives, supported, advantage, dimensionality,
    if(kind = 'bigram', [x.text, y.text], [s.text]) AS parts,
    dense_rank() OVER (PARTITION BY s.corpus, s.model ORDER BY s.count DESC, feature) AS place
FROM controlled_scores s
LEFT JOIN (
    SELECT corpus, model, feature, site, context, negatives, normalised AS dimensionality FROM dimensionality
) USING (corpus, model, feature, site, context, negatives)
LEFT JOIN (
    SELECT corpus, model, a, b, unweighted AS advantage FROM bigram_advantage WHERE method = 'model'
) USING (corpus, model, a, b)
LEFT JOIN tokens x ON x.corpus = s.corpus AND x.token = a
LEFT JOIN tokens y ON y.corpus = s.corpus AND y.token = b
WHERE eval_set = 'natural' AND kind <> 'board'
ORDER BY depth, site, context, negatives, control <> 'none', control, place
