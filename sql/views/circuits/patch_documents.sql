-- What patching one part does to one prompt's metric. Of neurons and latents, only the checked ones.
-- Key: corpus, model, component, method, direction, metric, from_end, span, receivers, given, noise, versus_model, blocks, document
-- method, direction, from_end, span, receivers, given, noise, blocks: As in patch_effects.
-- position: The one that was patched, under --by position; otherwise null.
-- effect: The change in the metric, or its estimate.
SELECT
    d.run, d.corpus, d.model, d.component, d.method, direction, document, sequence, position,
    d.change::FLOAT AS effect,
    d.from_end, e.metric, d.span, receivers, given, noise, blocks, versus_model
FROM stored.effects d
JOIN patch_effects e ON (e.run, e.component, e.method) = (d.run, d.component, d.method)
    AND e.from_end IS NOT DISTINCT FROM d.from_end AND e.span IS NOT DISTINCT FROM d.span
