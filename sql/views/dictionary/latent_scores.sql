-- How one feature is read from one dictionary, at one threshold, in one split.
-- Key: corpus, model, site, feature_set, dictionary, feature, threshold, split
-- threshold: A latent is on above this share of its largest training value.
-- positives: The positions with the feature.
-- latent: The one of highest training F1: an SAE's latent, a neuron, a probe's row or a token
--   id. Null if none fires with the feature in training.
-- fired, hits, f1: The positions at which it is on, those of them with the feature, and its F1.
-- links: The latents with a training precision of 0.95 and 10 hits.
-- linked_fired, linked_hits: As fired and hits, for any of those being on.
-- linked_clean: The linked hits on a square that was not also given a wrong piece.
SELECT
    run, r.corpus, r.model, site, depth, feature_set, dictionary, feature, threshold, split,
    positives, latent, fired, hits, 2 * hits / greatest(fired + positives, 1) AS f1,
    links, linked_fired, linked_hits, linked_clean
FROM coverage_runs r JOIN stored.latent_counts USING (run)
WHERE threshold < 1 AND coalesce(first_position, 1) = 1
