-- How well a retrained probe reads one feature at one site after its erasure (4.3).
-- Key: corpus, model, site, feature, condition, read_site, eval_set
-- rank: A bigram's rank by count.
-- condition: intact; erased, at every position; or erased, attention ablated, in which the
--   attention output of that and every later block is also replaced by its mean.
-- in_mlp: Whether read_site is inside the MLP that follows the erasure.
-- positives, false_positives: In the evaluation set.
-- f1: Null without positives.
SELECT
    run, u.corpus, u.model, site, depth, feature, u.text, f.rank,
    condition, read_site, read_depth, read_site NOT LIKE '%hook_resid%' AS in_mlp, eval_set,
    positives, false_positives,
    if(positives > 0, 2 * true_positives / (true_positives + false_positives + positives), NULL)
        AS f1,
    u.a, u.b, mixed
FROM usage_features u
JOIN stored.recoveries USING (run, corpus, feature)
JOIN features f USING (corpus, feature)
