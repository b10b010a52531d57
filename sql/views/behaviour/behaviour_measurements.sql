-- The rows behind behaviour_scores and behaviour_summary, with those of the jackknife over a fit.
-- Key: corpus, model, condition, noise, versus_model, control, draw, metric, document
-- condition, draw, metric, value, change, answer_logprob, foil_logprob, margin, correct, edit, norm, cluster, group, template, noise, in_sample: As
--   in behaviour_scores.
-- control: As in behaviour_scores, or refit for an erasure whose eraser also lacks the fold `draw`.
WITH alike AS (
    SELECT run FROM stored.behaviour_conditions WHERE condition = 'intact'
    QUALIFY definition = arg_max(definition, precedence) OVER (PARTITION BY corpus, model)
),
agreeing AS (
    FROM stored.behaviour_conditions SEMI JOIN alike USING (run)
    QUALIFY definition = arg_max(definition, precedence) OVER (PARTITION BY corpus, model, coalesce(edit, condition), noise, versus_model)
),
scores AS (FROM stored.effects SEMI JOIN alike USING (run)),
latest AS (
    SELECT run, condition, control, metric, edit, norm, noise, versus_model, coalesce(in_sample, false) AS in_sample
    FROM agreeing JOIN (SELECT DISTINCT run, condition, control, metric FROM scores) USING (run, condition)
    QUALIFY is_latest(precedence, corpus, model, condition, noise, versus_model, control, metric)
),
intact AS (
    SELECT run, document, metric, value AS intact_value FROM scores
    WHERE condition = 'intact' AND control = 'none'
)
SELECT
    run, s.corpus, s.model, document, condition, control, draw, answer_logprob, foil_logprob, margin,
    correct, value - intact_value AS change, edit, norm, if(in_sample, 0, cluster) AS cluster, "group",
    metric, value, template, noise, in_sample, versus_model
FROM scores s
JOIN latest USING (run, condition, control, metric)
JOIN intact USING (run, document, metric)
JOIN stored.task_clusters USING (run, document)
