-- A task's mean margin under one condition. Random edits are averaged over their draws.
-- Key: corpus, model, condition, control
-- condition, control, edit, norm: As in behaviour_scores.
-- n, groups: The prompts, and the groups that they fall in.
-- accuracy: The share of the prompts that are correct.
-- margin, low, high: The mean margin, with a 95% interval over the groups, if there are 3 or more.
-- change, change_low, change_high: The mean change from the intact model, paired by prompt.
-- excess, excess_low, excess_high: In an edit's row, its change less that of the random edits.
-- lowest_random, highest_random: In an edit's row, the least and the greatest change that one
--   random edit made. The intervals are over prompts, and do not show this spread.
WITH by_cluster AS MATERIALIZED (
    SELECT
        run, corpus, model, condition, control, edit, norm, cluster, count(DISTINCT document) AS size,
        avg(margin) * size AS margin, avg(change) * size AS change, avg(correct::INTEGER) * size AS correct
    FROM behaviour_scores GROUP BY run, corpus, model, condition, control, edit, norm, cluster
),
beside_random AS (
    SELECT *, if(control = 'none', change - max(change) FILTER (control = 'random')
        OVER (PARTITION BY corpus, model, condition, cluster), NULL) AS excess
    FROM by_cluster
),
measured AS (
    SELECT
        struct_pack(run, condition, control, measure) AS study, size AS weight,
        CASE measure WHEN 'margin' THEN margin WHEN 'change' THEN change ELSE excess END AS x
    FROM beside_random, unnest(['margin', 'change', 'excess']) t(measure)
),
intervals AS (
    SELECT
        run, condition, control,
        max(i.low) FILTER (measure = 'margin') AS low, max(i.high) FILTER (measure = 'margin') AS high,
        max(i.low) FILTER (measure = 'change') AS change_low, max(i.high) FILTER (measure = 'change') AS change_high,
        max(i.low) FILTER (measure = 'excess') AS excess_low, max(i.high) FILTER (measure = 'excess') AS excess_high
    FROM mean_interval_by('measured') i GROUP BY run, condition, control
),
means AS (
    SELECT
        run, corpus, model, condition, control, edit, norm, sum(size)::BIGINT AS n, count(*) AS groups,
        sum(correct) / n AS accuracy, sum(margin) / n AS margin, sum(change) / n AS change,
        sum(excess) / n AS excess
    FROM beside_random GROUP BY run, corpus, model, condition, control, edit, norm
),
draws AS (
    SELECT corpus, model, condition, 'none' AS control, min(change) AS lowest_random, max(change) AS highest_random
    FROM (
        SELECT corpus, model, condition, avg(change) AS change FROM behaviour_scores
        WHERE control = 'random' GROUP BY corpus, model, condition, draw
    ) GROUP BY ALL
)
SELECT
    run, corpus, model, condition, control, n, accuracy, margin, low, high, change, change_low,
    change_high, excess, excess_low, excess_high, lowest_random, highest_random, groups, edit, norm
FROM means LEFT JOIN intervals USING (run, condition, control) LEFT JOIN draws USING (corpus, model, condition, control)
