-- How far another model's predictions lie from this one's, on one kind of text or on all.
-- Key: corpus, model, versus_model, subset
-- subset: The Pile subset, or else the file; or all.
-- kl, low, high: The mean over positions of KL(model ‖ versus_model), with a 95% interval over groups.
-- random_kl: The same for this model with random changes to its weights, each matrix's as large.
-- excess, excess_low, excess_high, draws: kl less that, over so many random models. The interval
--   includes how much those differ.
-- positions, groups: The positions, and the independent groups of documents that they lie in.
WITH kinds AS (
    SELECT corpus, document, coalesce(subset, source) AS kind FROM stored.sequences WHERE start = 0
),
measured AS (
    SELECT run, control, draw, cluster, value * size AS x, size, kind, count(DISTINCT kind) OVER (PARTITION BY run) AS kinds
    FROM stored.effects SEMI JOIN diff_runs USING (run)
    JOIN (SELECT run, document, cluster FROM stored.task_clusters) USING (run, document)
    LEFT JOIN kinds USING (corpus, document)
),
terms AS MATERIALIZED (
    SELECT struct_pack(run, subset) AS study, cluster, control, draw, sum(x) AS x, sum(size) AS weight
    FROM (SELECT *, unnest(if(kinds > 1 AND kind <> 'all', ['all', kind], ['all'])) AS subset FROM measured) GROUP BY ALL
),
sizes AS (SELECT unnest(study), sum(weight)::BIGINT AS positions, count(*) AS groups FROM terms WHERE control = 'none' GROUP BY study)
SELECT
    run, corpus, model, versus_model, subset, change AS kl, within_range('kl', change_low) AS low, change_high AS high,
    random_change AS random_kl, excess, excess_low, excess_high, draws, sizes.positions, groups
FROM change_by('terms') JOIN sizes USING (run, subset) JOIN diff_runs USING (run)
