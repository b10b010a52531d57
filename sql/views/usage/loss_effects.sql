-- The change in cross-entropy when one feature is erased at every position (4.5), in nats per
-- token, paired on the same test sequences. Position 0 is edited but not scored.
-- Key: corpus, model, site, feature
-- positions, own_positions: The positions scored, and those at which the feature is present.
-- base_loss: The cross-entropy with no edit.
-- change, change_low, change_high: The mean change, with a 95% interval over documents, if 3 or more.
-- own_change, other_change: The mean change at the feature's own positions, and at the rest.
-- random_change: The mean change if each vector moves as far, but in a random direction.
-- excess, excess_low, excess_high: change less random_change, with its interval.
WITH by_document AS (
    SELECT
        run, feature, site, document,
        sum(positions) FILTER (edit = 'erased') AS size,
        sum(base) FILTER (edit = 'erased') AS base_sum,
        sum(change) FILTER (edit = 'erased') AS erased_sum,
        sum(change) FILTER (edit = 'random') AS random_sum,
        coalesce(sum(positions) FILTER (edit = 'erased' AND own), 0) AS own_size,
        coalesce(sum(change) FILTER (edit = 'erased' AND own), 0) AS own_sum
    FROM stored.loss_changes SEMI JOIN usage_features USING (run, feature, site)
    GROUP BY ALL
),
totals AS (
    SELECT
        run, feature, site,
        sum(size)::BIGINT AS positions,
        sum(own_size)::BIGINT AS own_positions,
        sum(base_sum) / sum(size) AS base_loss,
        sum(erased_sum) / sum(size) AS change,
        sum(own_sum) / nullif(sum(own_size), 0) AS own_change,
        sum(erased_sum - own_sum) / nullif(sum(size - own_size), 0) AS other_change,
        sum(random_sum) / sum(size) AS random_change
    FROM by_document GROUP BY ALL
),
per_token AS (
    SELECT
        struct_pack(run, feature, site, over_random) AS study,
        erased_sum - if(over_random, random_sum, 0) AS x, size AS weight
    FROM by_document, unnest([false, true]) t(over_random)
),
intervals AS (
    SELECT
        run, feature, site,
        max(low) FILTER (NOT over_random) AS change_low,
        max(high) FILTER (NOT over_random) AS change_high,
        max(low) FILTER (over_random) AS excess_low,
        max(high) FILTER (over_random) AS excess_high
    FROM mean_interval_by('per_token') GROUP BY ALL
)
SELECT
    run, corpus, model, site, depth, feature, a, b, text, positions, own_positions, base_loss,
    change, change_low, change_high, own_change, other_change,
    random_change, change - random_change AS excess, excess_low, excess_high, mixed
FROM usage_features
JOIN totals USING (run, feature, site)
LEFT JOIN intervals USING (run, feature, site)
