-- Another model's predictions move further than those of random changes as large, on all text or on
-- one kind. Its most risen token rises further than the most risen token of any such change.
WITH summary AS MATERIALIZED (FROM diff_summary),
peaks AS (
    SELECT struct_pack(run) AS study, bucket AS cluster, control, draw, total AS x, positions AS weight
    FROM stored.shift_peaks SEMI JOIN diff_runs USING (run)
),
leading_tokens AS (
    SELECT run, string_agg('“' || text || '”', ', ' ORDER BY rank) AS texts, arg_min(token, rank) AS token
    FROM token_shifts WHERE rank <= 3 GROUP BY run
)
SELECT
    'Does the other model change the predictions more than random changes do?' AS question, 'diff_subsets' AS chart,
    corpus, model, run, format('{} on {}', model_words(versus_model), subset) AS subject,
    format(
        '{} moves the predictions{} further than random changes to the weights that are as large',
        model_words(versus_model), if(subset = 'all', '', ' on ' || subset)
    ) AS asserts,
    'mean KL divergence' AS quantity, kl AS value, 1 AS aim, (subset <> 'all')::INTEGER AS turn,
    count(*) OVER (PARTITION BY run) AS choices, groups, 'groups of documents' AS units,
    [a_control('random changes', random_kl, excess, excess_low, excess_high, draws := draws)] AS controls
FROM summary
UNION ALL BY NAME
SELECT
    'Which tokens does the other model raise?' AS question, 'token_shifts' AS chart, corpus, model, run,
    format('token {} in {}', token, model_words(versus_model)) AS subject,
    format('{} raises a token further than random changes raise any (the first are {})', model_words(versus_model), texts) AS asserts,
    'largest mean rise in log-probability' AS quantity, p.change AS value, 1 AS aim, least(groups, 20) AS groups,
    'groups of documents' AS units,
    [a_control('random changes', p.random_change, p.excess, p.excess_low, p.excess_high, draws := p.draws)] AS controls
FROM change_by('peaks') p JOIN (FROM summary WHERE subset = 'all') USING (run) JOIN leading_tokens USING (run)
