-- Patching a part changes the metric, for the 20 strongest parts of a sweep. An exact effect stands
-- in for its estimate. Any part at all would raise kl and flipped, so those make no claim.
WITH effects AS (
    SELECT *, (corpus, model, direction, metric, receivers, given, noise, versus_model, blocks, method = 'direct') AS sweep
    FROM patch_effects WHERE metric NOT IN ('kl', 'flipped') AND kind <> 'rest' AND effect NOTNULL
    QUALIFY 1 = row_number() OVER (PARTITION BY sweep, component, from_end, span ORDER BY method <> 'exact', method)
),
strongest AS (
    FROM effects QUALIFY 20 >= row_number() OVER (
        PARTITION BY sweep, from_end ISNULL, span ISNULL, kind IN ('neuron', 'latent')
        ORDER BY abs(effect) DESC, component, from_end, span
    )
)
SELECT
    CASE WHEN receivers NOTNULL OR kind = 'edge' THEN 'Which paths carry the task?'
        WHEN from_end NOTNULL OR span NOTNULL THEN 'Where in the prompt is the task carried?'
        WHEN kind = 'head' THEN 'Which heads carry the task?' ELSE 'Which MLPs or other parts carry the task?' END AS question,
    CASE WHEN from_end NOTNULL THEN 'patch_positions' WHEN receivers NOTNULL OR kind = 'edge' THEN 'patch_senders'
        WHEN span NOTNULL THEN 'patch_spans' ELSE 'patch_strongest' END AS chart,
    corpus, model, run,
    concat(component, '->' || receivers, ' at ' || span, ' at ' || if(from_end = 0, 'the answer', (-from_end)::VARCHAR), ' against ' || model_words(versus_model)) AS subject,
    concat(
        CASE WHEN method = 'direct' THEN 'the direct output of ' WHEN direction = 'restore' THEN 'restoring ' ELSE 'patching ' END,
        part_words(component), ' with its neighbours, ' || nullif(blocks, 1) || ' blocks in all,', ' into ' || receivers,
        ' at ' || span_words(span), ' at ' || if(from_end = 0, 'the answer', 'token ' || from_end || ' from the end'),
        ' ', change_words(effect), ' the ', metric_words(metric), ' after the edit “' || given || '”', ' with noise on ' || noise,
        CASE WHEN versus_model NOTNULL THEN if(direction = 'restore', ' in ', ', when it is taken from ') || model_words(versus_model)
        WHEN metric = 'margin' THEN ', so this part works '
            || if((effect < 0) = (direction = 'corrupt' AND method <> 'direct'), 'for', 'against') || ' the answer' END
    ) AS asserts,
    if(method IN ('exact', 'direct'), '', 'estimated ') || 'change in the ' || metric_words(metric) AS quantity,
    effect AS value, sign(effect) AS aim, (given NOTNULL OR metric <> 'margin')::INTEGER AS turn, choices, groups,
    'groups of prompts' AS units, [no_change(if(method = 'direct', 'no output', 'no patch'), effect, low, high)] AS controls
FROM strongest
