-- The mean of a metric under one condition. Random edits are averaged over their draws.
-- Key: corpus, model, condition, noise, versus_model, control, metric
-- condition, control, metric, edit, norm, noise, in_sample: As in behaviour_scores.
-- n, groups: The documents, and the groups that they fall in.
-- accuracy: The share of a task's prompts that are correct.
-- value, low, high: The metric's mean, with a 95% interval over the groups, if there are 3 or more.
-- margin: The value, if the metric is the margin.
-- intact: The intact model's mean on the same documents.
-- change, change_low, change_high: The mean change from that, paired by document. For an erasure,
--   the interval includes the fit.
-- excess, excess_low, excess_high: In an edit's row, its change less that of the random edits. The
--   interval includes how much those differ, so it excludes 0 only if this edit stands out among them.
-- draws, lowest_random, highest_random: In an edit's row, the number of random edits, and the least
--   and the greatest change that one of them made.
-- lowest_template, highest_template: If the documents have several templates and are not grouped by
--   them, the range over the templates of the change, or in the intact row of the value.
WITH by_draw AS MATERIALIZED (
    SELECT
        run, corpus, model, condition, control, draw, metric, edit, norm, noise, versus_model, in_sample, cluster, count(*) AS size,
        sum(value) AS value, sum(change) AS change, sum(correct::INTEGER) AS correct
    FROM behaviour_measurements GROUP BY ALL
),
by_cluster AS (
    SELECT
        run, corpus, model, condition, control, metric, edit, norm, noise, versus_model, in_sample, cluster, max(size) AS size,
        avg(value) AS value, avg(change) AS change, avg(correct) AS correct
    FROM by_draw WHERE control <> 'refit' GROUP BY ALL
),
of_values AS (
    SELECT struct_pack(run, condition, control, metric) AS study, value AS x, size AS weight FROM by_cluster
),
of_changes AS (
    SELECT
        struct_pack(corpus, model, condition, noised := json_array(noise, versus_model)::VARCHAR, metric, of_control := control) AS study, cluster,
        'none' AS control, 0 AS draw, change AS x, size AS weight
    FROM by_cluster
    UNION ALL
    SELECT struct_pack(corpus, model, condition, noised := json_array(noise, versus_model)::VARCHAR, metric, of_control := 'none'), cluster, control, draw, change, size
    FROM by_draw WHERE control IN ('random', 'refit')
),
means AS (
    SELECT
        run, corpus, model, condition, control, metric, edit, norm, noise, versus_model, in_sample, sum(size)::BIGINT AS n,
        count(*) AS groups, sum(correct) / n AS accuracy, sum(value) / n AS value
    FROM by_cluster GROUP BY run, corpus, model, condition, control, metric, edit, norm, noise, versus_model, in_sample
),
templates AS (
    SELECT run, condition, control, metric, min(mean) AS lowest_template, max(mean) AS highest_template
    FROM (
        SELECT run, condition, control, metric, avg(if(condition = 'intact', value, change)) AS mean
        FROM behaviour_measurements WHERE template IS DISTINCT FROM "group" AND template NOTNULL
        GROUP BY run, condition, control, metric, template
    ) GROUP BY ALL HAVING count(*) > 1
)
SELECT
    run, corpus, model, condition, control, n, accuracy, if(metric = 'margin', value, NULL) AS margin,
    within_range(metric, low) AS low, within_range(metric, high) AS high, change,
    if(metric = 'kl' AND change_low < 0, 0, change_within_range(metric, change_low)) AS change_low,
    change_within_range(metric, change_high) AS change_high, excess, excess_low, excess_high, lowest_random,
    highest_random, groups, edit, norm, metric, value, value - change AS intact, draws,
    lowest_template, highest_template, noise, in_sample, versus_model
FROM (SELECT *, json_array(noise, versus_model)::VARCHAR AS noised FROM means)
LEFT JOIN mean_interval_by('of_values') USING (run, condition, control, metric)
JOIN (SELECT * RENAME (of_control AS control) FROM change_by('of_changes')) USING (corpus, model, condition, noised, control, metric)
LEFT JOIN templates USING (run, condition, control, metric)
