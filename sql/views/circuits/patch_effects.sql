-- What patching one part does to a task's margin. Runs with another --bos or --dtype than the latest
-- are left out.
-- Key: corpus, model, component, method, direction, from_end
-- kind: head, attention, mlp, residual, neuron, latent or error. For direct effects also rest: the
--   embedding, the biases, and what the softmax adds where it does not cancel.
-- method: exact, attribution, integrated or direct.
-- direction: corrupt runs the prompt with the part of the counterfactual, and restore the reverse.
-- from_end: 1 is the prompt's last token, and 0 the answers' own tokens. Null for all at once.
-- effect, low, high: The mean change in the margin, with a 95% interval over groups of prompts. A
--   direct effect is what the part adds to the margin.
-- share, share_low, share_high: The effect over the mean change from swapping the whole prompt, or
--   for a direct effect over the mean margin. Null without a counterfactual.
-- n: The prompts that have this position.
-- reason: Why the share is null, though there is a counterfactual.
WITH alike AS (
    SELECT run, spec ->> 'direction' AS direction FROM stored.manifests WHERE kind = 'patch' AND shown
    QUALIFY (bos, dtype) = arg_max((bos, dtype), precedence) OVER (PARTITION BY corpus, model)
)
SELECT
    run, corpus, model, component, depth, method, direction, from_end, effect, share, low, high, n,
    share_low, share_high, kind, reason
FROM stored.patch_effects JOIN alike USING (run)
QUALIFY is_latest(precedence, corpus, model, component, method, direction, from_end)
