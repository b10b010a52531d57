-- The latest geometry of one set of probes. Geometry belongs to a whole set of directions, so
-- the views of it never mix runs.
-- Key: corpus, model, site, context, negatives
-- probes: The run that fitted the directions.
-- sample: The run that chose their rows.
-- embeddings, advantage: The runs that it takes those from.
-- neighbours: The k of embedding similarity.
-- equal_positives: The positives in each half of the equal-size refits.
WITH described AS (
    SELECT
        g.run, g.corpus, g.model, m.spec ->> 'site' AS site, (p.spec ->> 'depth')::INTEGER AS depth,
        m.spec ->> 'context' AS context, m.spec ->> 'negatives' AS negatives,
        probes, p.inputs ->> 'sample' AS sample,
        m.inputs ->> 'embeddings' AS embeddings, m.inputs ->> 'advantage' AS advantage,
        neighbours, equal_positives, g.precedence
    FROM stored.geometry_settings g
    JOIN stored.manifests m ON m.run = g.run
    JOIN stored.manifests p ON p.run = g.probes
)
SELECT * EXCLUDE (precedence) FROM described
QUALIFY is_latest(precedence, corpus, model, site, context, negatives)
