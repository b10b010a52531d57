-- The latest pair codes at one depth, or their control on the same pairs and references.
-- Key: corpus, model, site, control
-- design, advantage: The runs that hold its pairs and references, and the bigrams' advantages.
-- contexts, reference_tokens: How many it has; the latter in each role.
-- d: The width of the residual stream.
WITH described AS (
    SELECT
        m.run, m.corpus, m.model, m.spec ->> 'site' AS site, (m.spec ->> 'depth')::INTEGER AS depth,
        m.spec ->> 'control' AS control, m.inputs ->> 'design' AS design,
        m.inputs ->> 'advantage' AS advantage, (designed.spec ->> 'contexts')::INTEGER AS contexts,
        (designed.spec ->> 'references')::INTEGER AS reference_tokens,
        (pass.spec -> 'model' ->> 'd_model')::INTEGER AS d, m.bos, m.dtype, m.precedence
    FROM stored.manifests m
    JOIN stored.manifests designed ON designed.run = (m.inputs ->> 'design')
    JOIN stored.manifests pass ON pass.run = (m.inputs ->> 'pass')
    WHERE m.kind = 'pairs' AND m.shown
),
alike AS (
    FROM described
    QUALIFY (design, bos, dtype) = arg_max((design, bos, dtype), precedence)
        FILTER (control = 'none') OVER (PARTITION BY corpus, model, site)
)
SELECT * EXCLUDE (precedence) FROM alike QUALIFY is_latest(precedence, corpus, model, site, control)
