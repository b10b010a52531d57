-- One prompt's scores under one condition. A control stays when a command is repeated without it.
-- Key: corpus, model, condition, control, draw, document
-- condition: intact, counterfactual, or the edit in words.
-- control: none for the result; random, one of the random edits; random-weights; or trigram-counts.
-- draw: The number of a random edit, from 0; otherwise 0.
-- answer_logprob, foil_logprob: Summed over an answer's tokens, and over a list's probabilities.
-- margin: The one less the other, or with no foil answer_logprob.
-- correct: Whether the margin is above 0, or with no foil whether greedy decoding gives the answer.
-- change: The margin less that of the same prompt in the intact model.
-- edit, norm: The condition without its added vector's length, and that length.
-- cluster: The first document of its group. Intervals are over these.
-- group: Its value in the column of --group-by.
WITH agreeing AS (
    FROM stored.behaviour_conditions
    QUALIFY definition = arg_max(definition, precedence) OVER (PARTITION BY corpus, model, condition)
),
latest AS (
    SELECT run, condition, control, edit, norm
    FROM agreeing JOIN (SELECT DISTINCT run, condition, control FROM stored.behaviour_scores) USING (run, condition)
    QUALIFY is_latest(precedence, corpus, model, condition, control)
),
intact AS (
    SELECT run, document, margin AS intact_margin FROM stored.behaviour_scores
    WHERE condition = 'intact' AND control = 'none'
)
SELECT
    run, s.corpus, s.model, document, condition, control, draw, answer_logprob, foil_logprob, margin,
    correct, margin - intact_margin AS change, edit, norm, cluster, "group"
FROM stored.behaviour_scores s
JOIN latest USING (run, condition, control)
JOIN intact USING (run, document)
JOIN stored.task_clusters USING (run, document)
