-- A condition changes the judge's score of the texts, or with no judge how likely they are. An
-- instruction has no random controls.
WITH written AS (
    SELECT run, condition, count(DISTINCT cluster) AS groups, count(DISTINCT draw) FILTER (control = 'random') AS draws
    FROM generations GROUP BY ALL
),
tried AS (SELECT run, count(*) - 1 AS choices FROM stored.generation_conditions GROUP BY run),
measured AS (
    SELECT *, if(metric = 'score', 'score by ' || regexp_replace(judge, '.*/', ''), 'log-probability under the intact model') AS measure
    FROM generation_summary WHERE control = 'none' AND condition <> 'intact' AND metric IN ('score', 'logprob')
    QUALIFY metric = max(metric) OVER (PARTITION BY run, condition)
)
SELECT
    'Does an edit change what the model writes?' AS question, 'generation' AS chart, corpus, model, run, condition AS subject,
    format('“{}” {} the texts'' {}{}', condition, change_words(change), measure, if(edit ISNULL, '', ' more than random edits do')) AS asserts,
    'change in the ' || measure AS quantity, change AS value, sign(change) AS aim, choices, groups, 'groups of prompts' AS units,
    edit_controls(change, change_low, change_high, excess, excess_low, excess_high, draws)[:if(edit ISNULL, 1, 2)] AS controls
FROM measured JOIN written USING (run, condition) JOIN tried USING (run)
