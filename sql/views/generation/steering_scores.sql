-- What the choice of `steering` changes for one held-out prompt.
-- Key: corpus, model, direction, metric, control, draw, document
-- direction, metric: As in steering_runs.
-- control: none for the choice; random, a random direction at its depth and norm; or prompt, the
--   instruction of --versus-prompt.
-- draw: The number of a random direction, from 0; otherwise 0.
-- change, wrong_way: The change in the metric, and whether it goes against the aim.
-- cluster: The first document of its group. Intervals are over these.
SELECT
    run, r.corpus, r.model, direction, r.metric, control, draw, document, change,
    aim * change < 0 AS wrong_way, cluster
FROM steering_runs r JOIN stored.effects USING (run) JOIN stored.task_clusters USING (run, document)
