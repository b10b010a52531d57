-- One result of a model whose name gives its training step.
-- Key: corpus, model, measure, control
-- series, step: As in models.
-- measure: A task's metric under a condition, a label's score at a site, or a signal's mean.
-- control: none for the result, or the name of a control.
-- value, low, high: The result, with its 95% interval. A signal's mean has none.
WITH stepped AS (SELECT model, series, step FROM models WHERE step NOTNULL),
results AS (
    SELECT run, corpus, model, concat_ws(', ', metric, condition, 'noise on ' || noise, 'against ' || versus_model) AS measure, control, value, low, high
    FROM behaviour_summary WHERE (metric, condition) <> ('kl', 'intact')
    UNION ALL
    SELECT
        max(run), corpus, model,
        concat_ws(
            ', ', metric || ' of ' || label, if(site LIKE '%hook_resid_p%', 'depth ' || depth, site),
            'k = ' || k, nullif(pool, 'last') || ' pooling', nullif(method, 'linear'), 'tested on ' || test_corpus
        ) AS measure,
        control, avg(value), avg(low), avg(high)
    FROM label_scores WHERE metric IN ('accuracy', 'r2') GROUP BY corpus, model, measure, control
    UNION ALL
    SELECT max(run), corpus, model, concat('mean ', signal, ' against ' || versus_model), 'none', avg(value), NULL, NULL
    FROM signals SEMI JOIN stepped USING (model) WHERE position > 0 GROUP BY corpus, model, signal, versus_model
)
FROM results JOIN stepped USING (model)
