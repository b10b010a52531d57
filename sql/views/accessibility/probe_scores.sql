-- One probe's scores on test documents (3.2.2): the rows of controlled_scores that are no
-- control, with the same columns.
-- Key: corpus, model, feature, site, context, negatives, eval_set
SELECT * EXCLUDE (control) FROM controlled_scores WHERE control = 'none'
