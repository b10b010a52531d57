-- The thesis used pythia-410m-deduped, and erased at depth 3 for its figures on recovery.
WITH addition AS (FROM addition_summary WHERE vector_kind = 'logreg'),
next_depth AS (
    FROM recovery_summary WHERE read_depth = depth + 1 AND eval_set = 'natural' AND NOT in_mlp
),
at_intervention AS (FROM lens_summary WHERE read_depth = depth),
figures (place, experiment, measure, ours, n, thesis) AS (
    SELECT 1, 'addition', 'share with log-probability up', logprob_up, features, 0.94 FROM addition
    UNION ALL SELECT 2, 'addition', 'share with rank down', rank_down, features, 0.88 FROM addition
    UNION ALL SELECT 3, 'addition', 'share with log-probability above random',
        logprob_up_vs_random, features, 0.85 FROM addition
    UNION ALL SELECT 4, 'addition', 'share with rank below random',
        rank_down_vs_random, features, 0.8 FROM addition
    UNION ALL SELECT 5, 'erasure', 'mean validation F1', avg(validation_f1), count(*), 0.53
        FROM erasure_scores
    UNION ALL SELECT 6, 'recovery', 'mean F1 one depth on', mean_f1, n, 0.16
        FROM next_depth WHERE condition = 'erased'
    UNION ALL SELECT 7, 'recovery', 'the same with attention ablated', mean_f1, n, 0.03
        FROM next_depth WHERE condition = 'erased, attention ablated'
    UNION ALL SELECT 8, 'lens', 'share with effect ratio above 0', ratio_above_0, n, 0.82
        FROM at_intervention
    UNION ALL SELECT 9, 'lens', 'median effect ratio', median_ratio, n, 0.7 FROM at_intervention
    UNION ALL SELECT 10, 'loss', 'median change in nats per token', median(change), count(*), NULL
        FROM loss_effects
)
SELECT experiment, measure, ours, n, thesis::DOUBLE AS thesis, run
FROM figures JOIN (SELECT kind AS experiment, run FROM runs WHERE run IN getvariable('asked')) USING (experiment)
WHERE n > 0 ORDER BY place
