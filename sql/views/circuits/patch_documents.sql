-- What patching one part does to one prompt's margin. Of neurons and latents, only the checked ones.
-- Key: corpus, model, component, method, direction, from_end, document
-- method, direction, from_end: As in patch_effects.
-- position: The one that was patched; null for all at once.
-- effect: The change in the margin, or its estimate.
SELECT d.run, d.corpus, d.model, d.component, d.method, direction, document, sequence, position, d.effect, d.from_end
FROM stored.patch_documents d
JOIN patch_effects e ON (e.run, e.component, e.method) = (d.run, d.component, d.method)
    AND e.from_end IS NOT DISTINCT FROM d.from_end
