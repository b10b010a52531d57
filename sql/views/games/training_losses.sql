-- One stretch of a game model's training.
-- Key: run, games
-- games: The games seen by its end, repeats included.
-- loss: Its mean training cross-entropy.
SELECT run, corpus, games, loss FROM stored.training_losses
