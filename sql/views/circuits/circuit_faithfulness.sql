-- How much of a task a circuit does, on prompts that had no part in choosing it.
-- Key: corpus, model, level, size, control
-- level: nodes or edges.
-- size: How many of them the circuit has.
-- control: none for the top ranks, or random for the mean of random circuits as large.
-- faithfulness, low, high: (margin - counterfactual's) / (intact - counterfactual's), when all else
--   comes from the counterfactual, with a 95% interval over groups of prompts.
-- left: How much of the task is left when only the circuit comes from the counterfactual.
-- n: The held-out prompts.
-- reason: Why the figures are null.
WITH by_cluster AS (
    SELECT
        run, size, control, cluster, count(DISTINCT document) AS prompts,
        avg(alone - counterfactual) * prompts AS alone, avg(removed - counterfactual) * prompts AS removed,
        avg(intact - counterfactual) * prompts AS gap
    FROM stored.circuit_margins SEMI JOIN circuit_runs USING (run) JOIN stored.task_clusters USING (run, document)
    GROUP BY run, size, control, cluster
),
with_ratio AS (
    SELECT *, sum(alone) OVER circuit / nullif(sum(gap) OVER circuit, 0) AS ratio, sum(gap) OVER circuit / sum(prompts) OVER circuit AS mean_gap
    FROM by_cluster WINDOW circuit AS (PARTITION BY run, size, control)
),
summed AS (
    SELECT
        run, size, control, ratio, sum(removed) / nullif(sum(gap), 0) AS "left", sum(prompts)::BIGINT AS n,
        student_975(count(*) - 1) * sqrt(count(*) / (count(*) - 1)) AS t,
        t * sqrt(sum((alone - ratio * gap) ** 2)) / abs(sum(gap)) AS half,
        abs(mean_gap) > greatest(1e-3, t * sqrt(sum((gap - mean_gap * prompts) ** 2)) / n) AS has_gap
    FROM with_ratio GROUP BY run, size, control, ratio, mean_gap
)
SELECT
    run, corpus, model, level, size, control, if(has_gap, ratio, NULL) AS faithfulness,
    faithfulness - half AS low, faithfulness + half AS high, if(has_gap, "left", NULL) AS "left", n,
    if(has_gap, NULL, 'the counterfactual''s margin does not differ from the prompt''s') AS reason
FROM summed JOIN circuit_runs USING (run)
