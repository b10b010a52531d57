SELECT
    depth, norm, vector_kind, features,
    logprob_up, rank_down, logprob_up_vs_random, rank_down_vs_random, gain
FROM addition_summary
ORDER BY norm, list_position(['logreg', 'xmeanpos', 'latvec', 'latvec2', 'other'], vector_kind)
