-- Each seed's scores are interpolated in log L0, and two kinds of SAE are compared seed by seed.
WITH scores AS (
    SELECT architecture || if(annealed, ', p-annealed', '') AS sae, seed, ln(l0) AS x, metric, y
    FROM (
        UNPIVOT (
            FROM dictionary_scores JOIN (SELECT dictionary, loss_recovered FROM dictionaries) USING (dictionary)
            WHERE kind = 'sae' AND variant = 'held-out'
        )
        ON coverage, reconstruction, loss_recovered INTO NAME metric VALUE y
    )
),
at_l0 AS (
    SELECT sae, seed, metric, l0, y + (next_y - y) * (ln(l0) - x) / (next_x - x) AS y
    FROM (
        SELECT *, lead(x) OVER curve AS next_x, lead(y) OVER curve AS next_y FROM scores
        WINDOW curve AS (PARTITION BY sae, seed, metric ORDER BY x)
    ) JOIN unnest([30, 60]) t(l0) ON x <= ln(l0) AND ln(l0) < next_x
),
compared(place, one, other) AS (VALUES
    (1, 'standard, p-annealed', 'standard'), (2, 'gated, p-annealed', 'gated'),
    (3, 'standard, p-annealed', 'gated')
),
gaps AS (
    SELECT
        place, one || ' less ' || other AS Difference, a.l0 AS L0, a.metric, format(
            '{:+.3f} ± {:.3f}', avg(a.y - b.y), student_975(count(*) - 1) * stddev(a.y - b.y) / sqrt(count(*))
        ) AS cell
    FROM compared JOIN at_l0 a ON a.sae = one
    JOIN at_l0 b ON (b.sae, b.seed, b.metric, b.l0) = (other, a.seed, a.metric, a.l0)
    GROUP BY 1, 2, 3, 4
)
SELECT * EXCLUDE (place) FROM (
    PIVOT gaps ON metric IN ('coverage' AS Coverage, 'reconstruction' AS Reconstruction, 'loss_recovered' AS "Loss recovered")
    USING any_value(cell)
) ORDER BY place, L0
