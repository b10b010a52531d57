-- The mean of one measure of the texts under one condition. Random edits are averaged.
-- Key: corpus, model, condition, control, metric
-- condition, control, edit, norm: As in generations.
-- metric: score, logprob, repetition, tokens or ended. A text that lacks it is left out, with the
--   intact text that it is paired with.
-- judge: The judge of the score.
-- n, texts: The prompts, and their texts under one edit.
-- value, low, high: The mean, with a 95% interval over the groups of prompts.
-- change, change_low, change_high: The mean change from the intact text of the same prompt and
--   sample.
-- excess, excess_low, excess_high: In an edit's row, its change less that of the random edits. The
--   interval includes how much those differ.
WITH judged AS (
    SELECT run, text, judge, score FROM judgements
),
measures AS MATERIALIZED (
    UNPIVOT (
        SELECT
            run, corpus, model, document, condition, control, draw, sample, judge, score, logprob,
            repetition, tokens::DOUBLE AS tokens, ended::DOUBLE AS ended
        FROM stored.generations LEFT JOIN judged USING (run, text)
    ) ON score, logprob, repetition, tokens, ended INTO NAME metric VALUE value
),
shown AS (SELECT DISTINCT run, condition, edit, norm, in_sample FROM generations),
intact AS (SELECT run, document, sample, metric, value AS intact FROM measures WHERE condition = 'intact'),
paired AS MATERIALIZED (
    SELECT
        struct_pack(run, condition, metric, control) AS cell, m.corpus, m.model, document, draw,
        if(in_sample, 0, cluster) AS cluster,
        if(metric = 'score', judge, NULL) AS judge, value, value - intact AS change
    FROM measures m JOIN shown USING (run, condition)
    JOIN intact USING (run, document, sample, metric) JOIN stored.task_clusters USING (run, document)
),
by_draw AS (SELECT cell, cluster, draw, count(*) AS size, sum(change) AS change FROM paired GROUP BY ALL),
of_values AS (SELECT cell AS study, sum(value) AS x, count(*) AS weight FROM paired GROUP BY cell, cluster),
of_changes AS (
    SELECT cell AS study, cluster, 'none' AS control, 0 AS draw, sum(change) AS x, sum(size) AS weight
    FROM by_draw GROUP BY cell, cluster
    UNION ALL
    SELECT
        struct_pack(run := cell.run, condition := cell.condition, metric := cell.metric, control := 'none'),
        cluster, 'random', draw, change, size
    FROM by_draw WHERE cell.control = 'random'
),
means AS (
    SELECT
        unnest(cell), corpus, model, judge, count(DISTINCT document) AS n,
        count(*) // count(DISTINCT draw) AS texts, avg(value) AS value
    FROM paired GROUP BY cell, corpus, model, judge
)
SELECT
    run, corpus, model, condition, control, metric, judge, n, texts, value,
    within_range(kind, low) AS low, within_range(kind, high) AS high, change,
    change_within_range(kind, change_low) AS change_low, change_within_range(kind, change_high) AS change_high,
    excess, excess_low, excess_high, edit, norm
FROM (SELECT *, if(metric = 'score' AND judge LIKE '%:%', 'prob', metric) AS kind FROM means)
JOIN shown USING (run, condition)
LEFT JOIN mean_interval_by('of_values') USING (run, condition, metric, control)
JOIN change_by('of_changes') USING (run, condition, metric, control)
