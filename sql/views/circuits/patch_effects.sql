-- What patching one part does to a metric of a task. Runs with another --bos, --dtype or choice of
-- documents than the latest are left out.
-- Key: corpus, model, component, method, direction, metric, from_end, span, receivers, given, noise, versus_model, blocks
-- kind: head, query, key, value, attention, mlp, residual, neuron, latent or error, or that of a
--   name. For direct effects also rest: the embedding, the biases, and what the softmax adds where
--   it does not cancel.
-- method: exact, attribution, integrated, relevance or direct.
-- direction: corrupt runs the prompt with the part of the counterfactual, and restore the reverse.
-- from_end: 1 is the prompt's last token, and 0 the answers' own tokens. Null unless --by position.
-- span: The item of --at, or all of them without --by span. Null for all positions.
-- span_order: Its number among the items of its run, from 0.
-- receivers: Those of --into, followed by "through mlps" if that was asked for; otherwise null.
-- given: The edit under which the whole sweep ran, in words; otherwise null.
-- noise: The span of --noise; otherwise null.
-- blocks: How many neighbouring blocks were patched together, by --window.
-- effect, low, high: The mean change in the metric, with a 95% interval over groups of prompts. A
--   direct effect is what the part adds to the margin.
-- chosen_low, chosen_high: That interval, widened so that it holds for whichever of the sweep's
--   effects you choose after seeing them, such as the strongest.
-- choices: How many effects those are.
-- share, share_low, share_high: The effect over the mean change from swapping the whole prompt, or
--   for a direct effect over the mean margin. Null without a counterfactual.
-- gap: What the share is of. Under `given`, it is that of the edited model.
-- n, groups: The prompts that have this position, and the groups that they fall in.
-- reason: Why the share is null, though there is a counterfactual.
WITH latest AS (
    SELECT e.*, r.* EXCLUDE (run, corpus, model), (direction, metric, receivers, given, noise, versus_model, blocks) AS sweep
    FROM stored.patch_effects e JOIN patch_runs r USING (run)
    QUALIFY is_latest(precedence, e.corpus, e.model, component, method, from_end, span, sweep)
),
counted AS (
    SELECT
        *, max(rivals) OVER (PARTITION BY corpus, model, sweep, from_end ISNULL, span ISNULL, kind IN ('neuron', 'latent')) AS choices,
        widening_for(choices, coalesce(groups, n) - 1) AS widening
    FROM (
        SELECT *, count(*) OVER (PARTITION BY corpus, model, sweep, method, from_end ISNULL, span ISNULL, kind IN ('neuron', 'latent')) AS rivals
        FROM latest
    )
)
SELECT
    run, corpus, model, component, depth, method, direction, from_end, effect, share,
    change_within_range(metric, low) AS low, change_within_range(metric, high) AS high, n,
    share_low, share_high, kind, reason, metric, span, receivers, given, noise, blocks,
    change_within_range(metric, effect - widening * (effect - counted.low)) AS chosen_low,
    change_within_range(metric, effect + widening * (counted.high - effect)) AS chosen_high,
    span_order, coalesce(groups, n) AS groups,
    median(effect / nullif(share, 0)) OVER (PARTITION BY run, from_end, span) AS gap, choices, versus_model
FROM counted
