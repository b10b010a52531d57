-- The model does the task, and an edit does more than random ones. An edit is one of as many
-- choices as its run has conditions and metrics.
WITH summary AS MATERIALIZED (FROM behaviour_summary),
stand_ins AS (
    SELECT corpus, model, list(a_control(control_words(control), value, -change, -change_low, -change_high)) AS others
    FROM summary WHERE (condition, metric) = ('intact', 'margin') AND control <> 'none' GROUP BY ALL
),
tried AS (
    SELECT run, count(*) * coalesce(any_value(json_array_length(spec -> 'metrics')), 1) AS choices
    FROM stored.behaviour_conditions JOIN stored.manifests USING (run)
    WHERE condition NOT IN ('intact', 'counterfactual') GROUP BY run
)
SELECT
    'Does the model do the task?' AS question, 'behaviour' AS chart, corpus, model, run, 'intact' AS subject,
    format('the model prefers the right answer (it is right on {:.0f}% of {:,} prompts)', 100 * accuracy, n) AS asserts,
    'mean margin' AS quantity, value, 1 AS aim, groups, 'groups of prompts' AS units,
    list_concat([no_change('chance', value, low, high)], others) AS controls
FROM summary LEFT JOIN stand_ins USING (corpus, model)
WHERE (condition, control, metric) = ('intact', 'none', 'margin')
    AND run IN (SELECT run FROM stored.effects WHERE foil_logprob NOTNULL)
UNION ALL BY NAME
SELECT
    'Does an edit do more than random ones?' AS question,
    CASE WHEN norm NOTNULL THEN 'behaviour_norm'
        WHEN regexp_matches(condition, '^knock out attention:[0-9]+ from') THEN 'knockout_blocks'
        ELSE 'behaviour' END AS chart,
    corpus, model, run, condition_words(condition, noise, versus_model) AS subject,
    format('the edit “{}” {} the {} more than random edits do', subject, change_words(change), metric_words(metric)) AS asserts,
    'change in the ' || metric_words(metric) AS quantity, change AS value, sign(change) AS aim,
    (metric <> 'margin')::INTEGER AS turn, choices, groups,
    if(in_sample, 'prompts that had no part in choosing it', 'groups of texts') AS units,
    edit_controls(change, change_low, change_high, excess, excess_low, excess_high, draws) AS controls
FROM summary JOIN tried USING (run) WHERE control = 'none' AND condition NOT IN ('intact', 'counterfactual')
