-- The change in cross-entropy when one feature is erased at every position (4.5), in nats per
-- token, paired on the same test sequences. Position 0 is edited but not scored.
-- Key: corpus, model, site, feature
-- positions, own_positions: The positions scored, and those at which the feature is present.
-- base_loss: The cross-entropy with no edit.
-- change, change_low, change_high: The mean change, with a 95% interval over documents, if 3 or more.
-- own_change, other_change: The mean change at the feature's own positions, and at the rest.
-- random_change: The mean change if each vector moves as far, but in a random direction.
-- excess, excess_low, excess_high: change less random_change. Its interval includes how much random
--   edits differ, so it excludes 0 only if the erasure stands out among them.
WITH changes AS (FROM stored.loss_changes SEMI JOIN usage_features USING (run, feature, site)),
totals AS (
    SELECT
        run, feature, site,
        sum(positions)::BIGINT AS positions,
        coalesce(sum(positions) FILTER (own), 0)::BIGINT AS own_positions,
        sum(base) / sum(positions) AS base_loss,
        sum(change) FILTER (own) / sum(positions) FILTER (own) AS own_change,
        sum(change) FILTER (NOT own) / sum(positions) FILTER (NOT own) AS other_change
    FROM changes WHERE edit = 'erased' GROUP BY ALL
),
terms AS (
    SELECT
        struct_pack(run, feature, site) AS study, document AS cluster,
        if(edit = 'erased', 'none', edit) AS control, draw, sum(change) AS x, sum(positions) AS weight
    FROM changes GROUP BY ALL
)
SELECT
    run, corpus, model, site, depth, feature, a, b, text, positions, own_positions, base_loss,
    change, change_low, change_high, own_change, other_change, random_change, excess, excess_low,
    excess_high, mixed
FROM usage_features
JOIN totals USING (run, feature, site)
JOIN change_by('terms') USING (run, feature, site)
