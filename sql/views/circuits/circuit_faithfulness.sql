-- How much of a task a circuit does, on prompts that had no part in choosing it.
-- Key: corpus, model, level, metric, versus_model, size, control
-- level: nodes, edges, neurons or latents.
-- size: How many of them the circuit has.
-- control: none for the top ranks, or random for the mean of random circuits as large.
-- faithfulness, low, high: (the metric - the counterfactual's) / (intact - the counterfactual's),
--   when all else comes from the counterfactual, with a 95% interval over groups of prompts. For
--   neurons and latents, the counterfactual's metric is that with all of them taken from it.
-- carried: For neurons and latents, the change from taking all of them from the counterfactual, as a
--   share of the change from reading the counterfactual itself.
-- left: How much of the task is left when only the circuit's parts, but for the embedding, come
--   from the counterfactual.
-- excess, excess_low, excess_high, draws: In the circuit's row, its faithfulness less that of so many
--   random circuits. The interval includes how much those differ.
-- lowest_template, highest_template: If the prompts have several templates and are not grouped by
--   them, the range of the faithfulness over the templates.
-- n: The held-out prompts.
-- reason: Why the figures are null.
WITH margins AS (
    FROM circuit_margins SEMI JOIN circuit_runs USING (run) JOIN stored.task_clusters USING (run, document)
),
by_draw AS MATERIALIZED (
    SELECT
        run, size, control, draw, cluster, count(*) AS prompts, sum(alone - counterfactual) AS alone,
        sum(removed - counterfactual) AS removed, sum(intact - counterfactual) AS gap
    FROM margins GROUP BY ALL
),
by_cluster AS (
    SELECT run, size, control, cluster, max(prompts) AS prompts, avg(alone) AS alone, avg(removed) AS removed, avg(gap) AS gap
    FROM by_draw GROUP BY ALL
),
ratios AS (
    SELECT
        run, size, control, sum(prompts)::BIGINT AS n, sum(gap) / n AS mean_gap,
        sum(alone) / nullif(sum(gap), 0) AS ratio, sum(removed) / nullif(sum(gap), 0) AS "left"
    FROM by_cluster GROUP BY run, size, control
),
of_gaps AS (SELECT struct_pack(run, size, control) AS study, gap AS x, prompts AS weight FROM by_cluster),
-- To first order, the ratio is the mean of these terms.
terms AS (
    SELECT
        struct_pack(run, size, of_control := control) AS study, cluster, 'none' AS control, 0 AS draw,
        (alone - ratio * gap) / mean_gap + ratio * prompts AS x, prompts AS weight
    FROM by_cluster JOIN ratios USING (run, size, control) WHERE mean_gap <> 0
    UNION ALL
    SELECT
        struct_pack(run, size, of_control := 'none'), cluster, 'random', draw,
        (alone - ratio * gap) / mean_gap + ratio * prompts, prompts
    FROM (FROM by_draw WHERE control = 'random')
    JOIN (FROM ratios WHERE control = 'none' AND mean_gap <> 0) USING (run, size)
),
templates AS (
    SELECT run, size, control, min(ratio) AS lowest_template, max(ratio) AS highest_template
    FROM (
        SELECT run, size, control, sum(alone - counterfactual) / nullif(sum(intact - counterfactual), 0) AS ratio
        FROM margins WHERE template IS DISTINCT FROM "group" AND template NOTNULL
        GROUP BY run, size, control, template
    ) GROUP BY ALL HAVING count(*) > 1
),
carriers AS (
    SELECT run, sum(change) FILTER (condition = 'counterfactual') / nullif(sum(change) FILTER (condition = 'whole prompt'), 0) AS carried
    FROM stored.effects SEMI JOIN circuit_runs USING (run) GROUP BY run
),
with_gap AS (
    SELECT run, size, control, ratio, "left", c.*, templates.* EXCLUDE (run, size, control)
    FROM ratios
    JOIN mean_interval_by('of_gaps') g USING (run, size, control)
    JOIN (SELECT * RENAME (run AS of_run, size AS of_size) FROM change_by('terms')) c
        ON (of_run, of_size, of_control) = (run, size, control)
    LEFT JOIN templates USING (run, size, control)
    WHERE abs(mean_gap) > 1e-3 AND g.low * g.high > 0
)
SELECT
    run, corpus, model, level, size, control, w.ratio AS faithfulness, change_low AS low, change_high AS high,
    w."left", n,
    if(w.ratio ISNULL, 'the metric on the counterfactual does not differ from that on the prompt', NULL) AS reason,
    metric, excess, excess_low, excess_high, draws, lowest_template, highest_template, versus_model, carried
FROM ratios JOIN circuit_runs USING (run) JOIN carriers USING (run) LEFT JOIN with_gap w USING (run, size, control)
