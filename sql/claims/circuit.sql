-- A circuit does more of the task than random ones. The smallest that does 80% of it stands for
-- all the sizes, or else the best. The whole model is no circuit.
WITH parts AS (SELECT run, count(*) AS parts FROM circuit_parts GROUP BY run),
scored AS (SELECT run, count(DISTINCT cluster) AS groups FROM stored.task_clusters GROUP BY run)
SELECT
    'Does a small circuit do the task?' AS question, 'circuit_faithfulness' AS chart, corpus, model, run, run AS claim,
    concat(format('the top {} {}', size, level), ' against ' || model_words(versus_model)) AS subject,
    format('a circuit of {} of the model''s {:,} {} {} than random circuits do', size, parts, level,
        coalesce('keeps more of the difference from ' || model_words(versus_model), 'does more of the task')) AS asserts,
    concat('share of the ', metric_words(metric), if(carried NOTNULL, format(' through all {}', level), NULL), ' that it keeps') AS quantity, faithfulness AS value, 1 AS aim,
    least(faithfulness, 0.8) - size * 1e-12 AS merit, count(*) OVER (PARTITION BY run) AS choices, groups,
    'groups of prompts' AS units,
    [
        no_change('no circuit', faithfulness, low, high),
        a_control('random circuits', faithfulness - excess, excess, excess_low, excess_high, draws := draws)
    ] AS controls
FROM circuit_faithfulness JOIN parts USING (run) JOIN scored USING (run)
WHERE control = 'none' AND size > 0 AND size < parts
