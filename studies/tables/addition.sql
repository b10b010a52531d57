SELECT
    regexp_extract(model, '[0-9]+m') AS Model, features AS Bigrams, vector_kind AS Vector,
    logprob_up AS "Log-probability, against none", rank_down AS "Rank, against none",
    logprob_up_vs_random AS "Log-probability, against random", rank_down_vs_random AS "Rank, against random",
    gain AS Gain
FROM addition_summary
ORDER BY list_position(['logreg', 'xmeanpos', 'latvec', 'latvec2', 'other', 'random'], vector_kind)
