-- How far the latest tuned lens is from the model's prediction at one depth, on test text.
-- Key: corpus, model, depth
-- tuned_kl, logit_kl: Mean KL from the model's prediction to the tuned and the logit lens's.
-- positions: The test positions behind them.
-- steps, levelled_off: Training steps, and whether validation KL had levelled off by then.
--   Null for an imported lens.
SELECT run, corpus, model, depth, tuned_kl, logit_kl, positions, steps, levelled_off
FROM stored.lens_scores
QUALIFY is_latest(precedence, corpus, model)
