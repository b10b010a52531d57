-- Erasing a feature raises the loss more than random edits do. It is one of its run's erasures.
WITH scored AS (
    SELECT
        run, count(DISTINCT document) AS groups, count(DISTINCT draw) FILTER (edit = 'random') AS draws,
        count(DISTINCT (feature, site)) AS choices
    FROM stored.loss_changes GROUP BY run
)
SELECT
    'Does erasing a feature cost the model?' AS question, 'loss' AS chart, corpus, model, run,
    feature || '@' || site_name(site, depth) AS subject,
    format('erasing “{}” at {} raises the loss more than random edits do', text, site_words(site, depth)) AS asserts,
    'change in nats per token' AS quantity, change AS value, 1 AS aim, choices, groups, 'documents' AS units,
    edit_controls(change, change_low, change_high, excess, excess_low, excess_high, draws) AS controls
FROM loss_effects JOIN scored USING (run)
