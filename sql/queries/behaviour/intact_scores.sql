-- What behaviour_scores stands for in a --sql that names no condition: each document's latest score
-- by the intact model, whichever documents later runs took. Where the command's own model has any
-- scores, those of other models are left out.
WITH intact AS (
    SELECT
        run, corpus, model, precedence, document, condition, control, draw, answer_logprob,
        foil_logprob, margin, correct, metric, value
    FROM stored.effects WHERE condition = 'intact' AND control = 'none'
    QUALIFY model = getvariable('own_model')
        OR NOT coalesce(bool_or(model = getvariable('own_model')) OVER (), false)
)
SELECT * EXCLUDE (precedence)
FROM intact JOIN (SELECT * EXCLUDE (corpus, model, precedence) FROM stored.task_clusters) USING (run, document)
QUALIFY is_latest(precedence, corpus, model, metric, document)
