-- The chosen depth and norm steer the held-out prompts. The view's excess already allows for that choice.
WITH scored AS (
    SELECT run, count(DISTINCT cluster) AS groups, count(DISTINCT draw) FILTER (control = 'random') AS draws
    FROM stored.task_clusters LEFT JOIN (SELECT run, document, control, draw FROM steering_scores) USING (run, document)
    GROUP BY run
)
SELECT
    'Does a direction steer the model?' AS question, 'steering_frontier' AS chart, corpus, model, run,
    coalesce(signal || format(' with norm {:g}', norm), direction) AS subject,
    format(
        'adding {} {} the {} more than random directions do, within a KL of {:g} on neutral text',
        subject, change_words(aim), metric_words(metric), max_kl
    ) AS asserts,
    'change in the ' || metric_words(metric) AS quantity, change AS value, aim, groups, 'held-out groups of prompts' AS units,
    edit_controls(change, low, high, excess, excess_low, excess_high, draws) AS controls
FROM steering_choice JOIN (SELECT run, aim FROM steering_runs) USING (run) JOIN scored USING (run) WHERE control = 'none'
