-- The latest geometry of one set of probes. Geometry belongs to a whole set of directions, so
-- the views of it never mix runs.
-- Key: corpus, model, site, context, negatives
-- probes: The run that fitted the directions.
-- sample: The run that chose their rows.
-- embeddings, advantage: The runs that it takes those from.
-- neighbours: The k of embedding similarity.
-- equal_positives: The positives in each half of the equal-size refits.
SELECT
    g.run, g.corpus, g.model, site, depth, context, negatives,
    probes, sample, inputs ->> 'embeddings' AS embeddings, inputs ->> 'advantage' AS advantage,
    neighbours, equal_positives
FROM stored.geometry_settings g
JOIN stored.manifests m ON m.run = g.run
JOIN stored.probe_settings s ON s.run = g.probes
QUALIFY is_latest(g.precedence, g.corpus, g.model, site, context, negatives)
