-- The mean cost of setting a signal, in nats per token, over the positions that were edited.
-- Key: corpus, model, signal, setting, subset
-- subset: A Pile subset, or all.
-- value: What the signal was set to.
-- positions, documents: Those that were scored.
-- loss: The mean with no edit.
-- change, low, high: The mean change, with a 95% interval over documents, if there are 3 or more.
--   For a label's probe, the interval includes the fit.
-- random_change: That of an equally large edit along a random direction, as a mean over the draws.
-- draws: How many random edits every position has.
-- excess, excess_low, excess_high: change less random_change. Its interval includes how much random
--   edits differ, so it excludes 0 only if this edit stands out among them.
WITH by_draw AS MATERIALIZED (
    SELECT
        corpus, model, signal, setting, document, subset, seed::BIGINT * 1000 + draw AS draw,
        any_value(value) AS value, count(*) AS size, sum(loss) AS loss_sum, sum(change) AS change_sum,
        sum(random_change) AS random_sum, bool_or(in_sample) AS in_sample
    FROM ablation_draws JOIN sequences USING (corpus, sequence)
    WHERE edited GROUP BY corpus, model, signal, setting, document, subset, seed, ablation_draws.draw
),
refits AS (
    SELECT corpus, model, signal, setting, document, subset, draw, sum(change) AS x, count(*) AS size
    FROM (
        SELECT run, condition AS signal, sequence, draw, change FROM stored.effects WHERE control = 'refit' AND edited
    )
    JOIN (SELECT DISTINCT run, corpus, model, signal, setting, sequence FROM ablation_draws) USING (run, signal, sequence)
    JOIN (SELECT corpus, sequence, document, subset FROM sequences) USING (corpus, sequence) GROUP BY ALL
),
grouped AS (
    SELECT * REPLACE ('all' AS subset) FROM by_draw
    UNION ALL FROM by_draw WHERE subset <> 'all'
),
by_document AS (
    SELECT
        corpus, model, signal, setting, subset, document, any_value(value) AS value, max(size) AS size,
        arg_max(loss_sum, size) AS loss_sum, arg_max(change_sum, size) AS change_sum, count(*) AS draws,
        bool_or(in_sample) AS in_sample
    FROM grouped GROUP BY corpus, model, signal, setting, subset, document
),
terms AS (
    SELECT
        struct_pack(corpus, model, signal, setting, subset) AS study, document AS cluster,
        'none' AS control, 0 AS draw, change_sum AS x, size AS weight
    FROM by_document
    UNION ALL
    SELECT struct_pack(corpus, model, signal, setting, subset), document, 'random', draw, random_sum, size
    FROM grouped
    UNION ALL
    SELECT struct_pack(corpus, model, signal, setting, subset := part), document, 'refit', draw, x, size
    FROM refits, unnest(list_distinct(['all', subset])) t(part)
),
means AS (
    SELECT
        corpus, model, signal, setting, subset, any_value(value) AS value,
        sum(size)::BIGINT AS positions, count(*) AS documents, sum(loss_sum) / sum(size) AS loss,
        min(draws) AS draws, NOT bool_or(in_sample) AS is_fair
    FROM by_document GROUP BY corpus, model, signal, setting, subset
)
SELECT
    means.* EXCLUDE (draws, is_fair), change, if(is_fair, change_low, NULL) AS low,
    if(is_fair, change_high, NULL) AS high, random_change, excess, if(is_fair, excess_low, NULL) AS excess_low,
    if(is_fair, excess_high, NULL) AS excess_high, means.draws
FROM means JOIN change_by('terms') USING (corpus, model, signal, setting, subset)
