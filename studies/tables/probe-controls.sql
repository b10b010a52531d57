SELECT control AS "Control at depth 1", negatives AS Negatives, score_at_d_plus_1 AS "F1 at rank d+1", d_prime AS "d′"
FROM superposition WHERE control <> 'none' AND metric = 'f1' AND threshold = 0.9
ORDER BY d_prime DESC, negatives
