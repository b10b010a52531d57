-- One stretch of a game model's training.
-- Key: run, games
-- games: The games seen by its end, repeats included.
-- loss: Its mean training cross-entropy.
-- validation_legal_rate: In Othello, how often the likeliest move was then legal, in up to 200
--   validation games. Tune by this, and not by legal_moves, which is of test games.
SELECT run, corpus, games, loss, validation_legal_rate FROM stored.training_losses
