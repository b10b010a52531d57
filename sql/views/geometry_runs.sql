-- The latest geometry of one set of probes. Geometry belongs to a whole set of directions, so
-- the views of it never mix runs.
-- Key: corpus, model, site, context, negatives
-- probes: The run that fitted the directions.
-- sample: The run that chose their rows.
-- neighbours: The k of embedding similarity.
-- equal_positives: The positives in each half of the equal-size refits.
SELECT
    g.run, g.corpus, g.model, site, depth, context, negatives,
    probes, sample, neighbours, equal_positives
FROM stored.geometry_settings g JOIN stored.probe_settings s ON s.run = g.probes
QUALIFY g.created_at = max(g.created_at) OVER (
    PARTITION BY g.corpus, g.model, site, context, negatives
)
