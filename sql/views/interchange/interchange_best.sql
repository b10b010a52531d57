-- The place at which each method's swap has its largest effect.
-- Key: corpus, model, label, method, rank, control, metric
-- label, span, component, method, control, metric, effect, flipped, selectivity, probe_accuracy, n, groups: As in interchange_effects.
-- rank: The highest of the method's ranks in its run. For whole, it is the width.
-- chosen_low, chosen_high, chosen_selectivity_low, chosen_selectivity_high: The 95% intervals of the
--   effect and the selectivity, widened for having chosen this place among all.
-- whole: The effect of swapping the whole vector at the same place.
-- places: The number of places that it was chosen from.
WITH effects AS MATERIALIZED (
    SELECT
        * REPLACE (max(rank) OVER (PARTITION BY run, method) AS rank),
        any_value(effect) FILTER (method = 'whole')
            OVER (PARTITION BY corpus, model, label, span, component, control, metric) AS whole
    FROM interchange_effects WHERE control <> 'arbitrary'
),
draws AS (SELECT run, max(draw) + 1 AS draws FROM interchange_scores GROUP BY run),
best AS (
    SELECT
        *, count(*) OVER same AS places, widening_for(places, groups - 1) AS wider,
        widening_for(places, least(groups, draws) - 1) AS wider_between_draws
    FROM effects JOIN draws USING (run)
    WINDOW same AS (PARTITION BY corpus, model, label, method, rank, control, metric)
    QUALIFY 1 = row_number() OVER (same ORDER BY abs(effect) DESC, place)
)
SELECT
    run, corpus, model, method, rank, control, metric, span, component, effect,
    change_within_range(metric, effect - wider * (effect - low)) AS chosen_low,
    change_within_range(metric, effect + wider * (high - effect)) AS chosen_high,
    whole, flipped, selectivity,
    selectivity - wider_between_draws * (selectivity - selectivity_low) AS chosen_selectivity_low,
    selectivity + wider_between_draws * (selectivity_high - selectivity) AS chosen_selectivity_high,
    probe_accuracy, n, groups, places, label
FROM best
