-- The change in the loss at one position, when a signal is set at every position but 0, or at those
-- that --sql named.
-- Key: corpus, model, signal, setting, sequence, position
-- value, edited, loss, change: As in ablation_draws.
-- random_change: The change if every activation moves just as far along a random direction, as a
--   mean over the random edits of all the seeds that were run.
-- draws: How many those are.
SELECT
    arg_max(run, precedence) AS run, corpus, model, signal, setting, arg_max(value, precedence) AS value,
    sequence, position, arg_max(loss, precedence) AS loss, arg_max(change, precedence) AS change,
    avg(random_change)::FLOAT AS random_change, edited, count(*) AS draws
FROM ablation_draws GROUP BY corpus, model, signal, setting, sequence, position, edited
