WITH closest AS (
    SELECT run, arg_max(text || ', ' || other_text, cosine) AS closest, max(cosine) AS cosine
    FROM close_directions GROUP BY ALL
)
SELECT site, depth, count(*) AS directions, median(normalised) AS dimensionality, closest, cosine, run
FROM dimensionality JOIN closest USING (run)
WHERE run IN getvariable('asked') GROUP BY ALL ORDER BY depth, site
