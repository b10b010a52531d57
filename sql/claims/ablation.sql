-- Setting a signal changes the loss more than random edits do. It is one of its run's signals.
WITH latest AS (
    SELECT corpus, model, signal, setting, run, count(*) OVER (PARTITION BY run) AS choices, in_sample
    FROM stored.ablated_signals QUALIFY is_latest(precedence, corpus, model, signal, setting)
)
SELECT
    'Does the model rely on a unit or a direction?' AS question, 'ablation' AS chart, corpus, model, run, signal AS subject,
    format('setting {} to {} {} the loss more than random edits do', part_words(signal), setting, change_words(change)) AS asserts,
    'change in nats per token' AS quantity, change AS value, sign(change) AS aim, choices,
    if(in_sample, 0, documents) AS groups, if(in_sample, 'documents that had no part in choosing it', 'documents') AS units,
    edit_controls(change, low, high, excess, excess_low, excess_high, draws) AS controls
FROM ablation_summary JOIN latest USING (corpus, model, signal, setting) WHERE subset = 'all'
