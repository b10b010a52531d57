-- The choice of `steering` on the held-out prompts, beside its controls.
-- Key: corpus, model, direction, metric, control
-- direction, metric, signal, depth, norm, kl, max_kl, instruction: As in steering_runs. If nothing
--   keeps within max_kl, the row of the choice has no figures.
-- control: As in steering_scores. Random directions are averaged.
-- change, low, high: The mean change in the metric, with a 95% interval over the groups of prompts.
-- excess, excess_low, excess_high: In the choice's row, its change less that of the random
--   directions. The interval includes how much those differ, and is widened for the number of depths
--   that the choice was made among.
-- wrong_way: The share of the prompts that move against the aim.
-- stands_out: Whether both intervals lie on the side of the aim, so that its finding is shown.
-- n: The prompts.
WITH by_draw AS MATERIALIZED (
    SELECT run, control, draw, cluster, count(*) AS size, sum(change) AS change FROM steering_scores GROUP BY ALL
),
of_changes AS (
    SELECT struct_pack(run, of_control := control) AS study, cluster, 'none' AS control, 0 AS draw, avg(change) AS x, avg(size) AS weight
    FROM by_draw GROUP BY run, by_draw.control, cluster
    UNION ALL
    SELECT struct_pack(run, of_control := 'none'), cluster, control, draw, change, size FROM by_draw WHERE control = 'random'
),
counts AS (
    SELECT
        run, control, count(DISTINCT document) AS n, count(DISTINCT cluster) AS groups,
        avg(wrong_way::INTEGER) AS wrong_way
    FROM steering_scores GROUP BY ALL
),
listed AS (SELECT run, control FROM counts UNION SELECT run, 'none' FROM steering_runs),
widened AS (
    SELECT *, widening_for(greatest(depths, 1), least(groups, draws) - 1) AS wider
    FROM steering_runs JOIN listed USING (run) LEFT JOIN counts USING (run, control)
    LEFT JOIN (SELECT * RENAME (of_control AS control) FROM change_by('of_changes')) USING (run, control)
),
figures AS (
    SELECT * REPLACE (
        excess - wider * (excess - excess_low) AS excess_low, excess + wider * (excess_high - excess) AS excess_high
    ) FROM widened
)
SELECT
    run, corpus, model, direction, metric, control, if(control = 'none', signal, NULL) AS signal,
    if(control = 'prompt', NULL, depth) AS depth, if(control = 'prompt', NULL, norm) AS norm, change,
    change_within_range(metric, change_low) AS low, change_within_range(metric, change_high) AS high,
    excess, excess_low, excess_high, wrong_way,
    if(control = 'none', kl, NULL) AS kl, max_kl, instruction,
    if(control = 'none', clears_zero(aim, change_low, change_high) AND clears_zero(aim, excess_low, excess_high), NULL) AS stands_out,
    n
FROM figures
