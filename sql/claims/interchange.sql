-- A swap moves the answer towards the counterfactual's, and further than it moves unrelated
-- answers, at the best place of each method.
WITH effects AS MATERIALIZED (
    SELECT *, max(rank) OVER (PARTITION BY run, method) AS full_rank FROM interchange_effects WHERE method <> 'random'
),
drawn AS (SELECT run, count(DISTINCT draw) AS draws FROM stored.effects WHERE control = 'arbitrary' GROUP BY run),
untrained AS (
    SELECT run, place, method, metric, effect AS y, low AS y_low, high AS y_high FROM effects WHERE control = 'random-weights'
)
SELECT
    'Does the model use a few directions?' AS question, 'interchange' AS chart, corpus, model, run,
    json_array(label, method, full_rank, metric)::VARCHAR AS claim,
    CASE method WHEN 'whole' THEN component || ' at ' || span
        ELSE if(method = 'das', 'das:', 'class-' || method || ':' || label || ':') || span || '@' || replace(component, 'residual:', '')
    END AS subject,
    format(
        'swapping {} in {}, at {}, moves the answer further than it moves unrelated ones (the foil then wins in {:.0f}% of the prompts)',
        CASE method WHEN 'whole' THEN 'the whole vector'
            WHEN 'das' THEN if(rank = 1, 'one trained direction', rank || ' trained directions')
            ELSE if(rank = 1, 'the one direction', 'the ' || rank || ' directions')
                || if(method = 'probe', ' of the probe for ', ' between the class means of ') || label END,
        part_words(component), span_words(span), 100 * flipped
    ) AS asserts,
    'change in the ' || metric_words(metric) AS quantity, effect AS value,
    CASE WHEN metric IN ('loss', 'kl', 'flipped') THEN 1
        WHEN metric IN ('margin', 'logprob', 'prob', 'prob-diff', 'accuracy') THEN -1 ELSE sign(effect) END AS aim,
    2 * (metric <> 'margin')::INTEGER + (method = 'whole')::INTEGER AS turn,
    count(*) OVER (PARTITION BY corpus, model, label, method, full_rank, metric) AS choices, groups,
    'held-out groups of prompts' AS units,
    list_concat([
        no_change('no swap', effect, low, high),
        a_control(
            'unrelated answers', effect - sign(effect) * selectivity, sign(effect) * selectivity,
            sign(effect) * selectivity_low, sign(effect) * selectivity_high, draws := draws
        )
    ], if(y ISNULL, [], [unpaired_control(control_words('random-weights'), effect, low, high, y, y_low, y_high)])) AS controls
FROM effects JOIN drawn USING (run) LEFT JOIN untrained USING (run, place, method, metric) WHERE control = 'none'
