-- How often a game model's likeliest move is legal, on test games. In chess, White's first 20.
-- Key: corpus, model
-- games, moves: The games, and the positions in them at which it chose a move.
-- legal_rate: The share of those moves that are legal.
-- weak: True below 0.9. Figures from such a model say little about a competent one.
WITH latest AS (
    FROM stored.predicted_moves QUALIFY is_latest(precedence, corpus, model)
)
SELECT
    run, corpus, model, count(DISTINCT sequence) AS games, count(*) AS moves,
    avg(legal::INTEGER) AS legal_rate, legal_rate < 0.9 AS weak
FROM latest GROUP BY run, corpus, model
