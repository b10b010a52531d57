WITH addition AS (FROM addition_summary WHERE vector_kind = 'logreg')
SELECT 'addition' AS experiment, 'share with log-probability up' AS measure,
    logprob_up AS ours, features AS n, 0.94::DOUBLE AS thesis FROM addition
UNION ALL SELECT 'addition', 'share with rank down', rank_down, features, 0.88 FROM addition
UNION ALL SELECT 'addition', 'share with log-probability above random',
    logprob_up_vs_random, features, 0.85 FROM addition
UNION ALL SELECT 'addition', 'share with rank below random',
    rank_down_vs_random, features, 0.8 FROM addition
