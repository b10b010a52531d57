-- The stored directions, SAE latents aside, that are nearest to a vector at its site.
SELECT d.corpus, feature, f.text, d.kind, negatives, cosine(vector, getvariable('own_vector')) AS cosine
FROM directions d LEFT JOIN named_directions f USING (corpus, feature)
WHERE model = getvariable('own_model') AND site = getvariable('own_site') AND d.kind <> 'latent'
    AND d.kind = coalesce(getvariable('only_kind')::VARCHAR, d.kind)
    AND (run, feature) <> (getvariable('own_run'), getvariable('own_feature')) AND cosine NOTNULL
ORDER BY cosine DESC, feature LIMIT getvariable('most')
