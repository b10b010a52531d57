SELECT
    depth AS Depth, negatives AS Negatives,
    max(score_at_d_plus_1) FILTER (metric = 'f1') AS "F1 at rank d+1",
    max(score_at_d_plus_1) FILTER (metric = 'auc_pr') AS "AUC-PR at rank d+1",
    max(d_prime) FILTER (metric = 'f1') AS "d′",
    format('{:.2f}', max(ratio) FILTER (metric = 'f1')) AS "d′/d",
    any_value(first_tokens || ' + ' || second_tokens) FILTER (metric = 'f1') AS "First + second tokens",
    round(max(effective_rank))::INTEGER AS "Effective rank"
FROM superposition WHERE control = 'none' AND threshold = 0.9
GROUP BY ALL ORDER BY negatives, depth
