-- How one set of directions fills the residual stream at a depth that has pair codes.
-- Key: corpus, model, site, control, codes
-- codes: attested, distinct or unattested pairs' codes; as many random directions as bigrams; or
--   probes, the latest that `geometry` has measured there.
-- directions: How many the set has. The other measures depend on it.
-- d: The width of the residual stream.
-- effective_rank: The exponential of the entropy of their singular values.
-- rms_cosine: The root mean square of the cosines of all their pairs.
-- dimensionality: The median of their normalised dimensionalities.
WITH of_probes AS (
    SELECT
        g.corpus, g.model, g.site, 'probes' AS codes, count(*) AS directions,
        any_value(effective_rank) AS effective_rank, median(normalised) AS dimensionality,
        sqrt(greatest(0, avg(1 / normalised) - 1) / nullif(count(*) - 1, 0)) AS rms_cosine
    FROM geometry_runs g
    JOIN stored.spectra s ON s.run = g.probes
    JOIN stored.dimensionalities e ON e.run = g.run AND estimate = 'all'
    GROUP BY g.run, g.corpus, g.model, g.site
    QUALIFY is_latest(max(e.precedence), g.corpus, g.model, g.site)
)
SELECT
    run, r.corpus, r.model, site, depth, control, codes, directions, d, effective_rank, rms_cosine,
    dimensionality
FROM pair_runs r JOIN stored.pair_layouts USING (run)
WHERE control = 'none' OR codes <> 'random directions'
UNION ALL BY NAME
SELECT run, depth, control, d, of_probes.* FROM pair_runs JOIN of_probes USING (corpus, model, site)
WHERE control = 'none'
