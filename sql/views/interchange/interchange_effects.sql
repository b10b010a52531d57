-- The mean effect of swapping one subspace, on the held-out prompts.
-- Key: corpus, model, label, span, component, method, rank, control, metric
-- label, span, component, place, method, rank, control, metric: As in interchange_scores.
-- effect, low, high: The mean change in the metric, with a 95% interval over the groups. For
--   arbitrary, it is the mean over the choices of answers too.
-- flipped: The share of prompts whose foil beats their answer after the swap.
-- selectivity, selectivity_low, selectivity_high: In the result's row, the size of the effect less
--   that of arbitrary. The interval includes how much the choices of answers differ.
-- probe_accuracy: The share of these prompts whose class the label's probe names at this place.
-- n, groups: The prompts, and the groups that they fall in.
WITH by_draw AS MATERIALIZED (
    SELECT
        run, corpus, model, span, component, depth, place, method, rank, control, draw, metric, cluster,
        count(*) AS size, sum(change) AS change, sum(flipped::INTEGER) AS flipped,
        sum(is_read::INTEGER) AS is_read
    FROM interchange_scores GROUP BY ALL
),
by_cluster AS (
    SELECT
        run, corpus, model, span, component, depth, place, method, rank, control, metric, cluster,
        max(size) AS size, avg(change) AS change, avg(flipped) AS flipped, avg(is_read) AS is_read
    FROM by_draw GROUP BY ALL
),
means AS (
    SELECT
        run, corpus, model, span, component, depth, place, method, rank, control, metric,
        sum(change) / sum(size) AS effect, sum(flipped) / sum(size) AS flipped,
        sum(is_read) / sum(size) AS probe_accuracy, sum(size)::BIGINT AS n, count(*) AS groups
    FROM by_cluster GROUP BY run, corpus, model, span, component, depth, place, method, rank, control, metric
),
of_changes AS (
    SELECT struct_pack(run, place, method, control, metric) AS study, change AS x, size AS weight FROM by_cluster
),
of_sizes AS (
    SELECT
        struct_pack(run, place, method, metric) AS study, cluster, draw, size AS weight,
        if(control = 'none', 'none', 'random') AS control,
        change * sign(sum(change) OVER (PARTITION BY run, place, method, metric, by_draw.control, draw)) AS x
    FROM by_draw WHERE by_draw.control <> 'random-weights'
),
selective AS (
    SELECT
        run, place, method, metric, 'none' AS control, excess AS selectivity,
        excess_low AS selectivity_low, excess_high AS selectivity_high
    FROM change_by('of_sizes')
)
SELECT
    run, corpus, model, span, depth, method, rank, control, metric, effect,
    change_within_range(metric, low) AS low, change_within_range(metric, high) AS high, flipped,
    selectivity, selectivity_low, selectivity_high, probe_accuracy, n, groups, component, place, label
FROM means
JOIN (SELECT DISTINCT run, label FROM interchange_scores) USING (run)
LEFT JOIN mean_interval_by('of_changes') USING (run, place, method, control, metric)
LEFT JOIN selective USING (run, place, method, control, metric)
