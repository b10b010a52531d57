-- The mean cost of setting a signal, in nats per token, over the positions that were edited.
-- Key: corpus, model, signal, setting, subset
-- subset: A Pile subset, or all.
-- value: What the signal was set to.
-- positions, documents: Those that were scored.
-- loss: The mean with no edit.
-- change, low, high: The mean change, with a 95% interval over documents, if there are 3 or more.
-- random_change: That of an equally large edit along a random direction, as a mean over the seeds.
-- draws: How many seeds every position has.
-- excess, excess_low, excess_high: change less random_change, with its interval.
WITH by_document AS (
    SELECT
        corpus, model, signal, setting, any_value(value) AS value, document, subset, count(*) AS size,
        sum(loss) AS loss_sum, sum(change) AS change_sum, sum(random_change) AS random_sum,
        min(draws) AS draws
    FROM ablation_effects JOIN sequences USING (corpus, sequence)
    WHERE edited GROUP BY ALL
),
grouped AS (
    SELECT * REPLACE ('all' AS subset) FROM by_document
    UNION ALL FROM by_document WHERE subset <> 'all'
),
per_token AS (
    SELECT
        struct_pack(corpus, model, signal, setting, subset, over_random) AS study,
        change_sum - if(over_random, random_sum, 0) AS x, size AS weight
    FROM grouped, unnest([false, true]) t(over_random)
),
intervals AS (
    SELECT
        corpus, model, signal, setting, subset,
        max(i.low) FILTER (NOT over_random) AS low, max(i.high) FILTER (NOT over_random) AS high,
        max(i.low) FILTER (over_random) AS excess_low, max(i.high) FILTER (over_random) AS excess_high
    FROM mean_interval_by('per_token') i GROUP BY ALL
),
means AS (
    SELECT
        corpus, model, signal, setting, subset, any_value(value) AS value,
        sum(size)::BIGINT AS positions, count(*) AS documents, sum(loss_sum) / sum(size) AS loss,
        sum(change_sum) / sum(size) AS change, sum(random_sum) / sum(size) AS random_change,
        min(draws) AS draws
    FROM grouped GROUP BY corpus, model, signal, setting, subset
)
SELECT
    means.* EXCLUDE (random_change, draws), low, high, random_change, change - random_change AS excess,
    excess_low, excess_high, draws
FROM means LEFT JOIN intervals USING (corpus, model, signal, setting, subset)
