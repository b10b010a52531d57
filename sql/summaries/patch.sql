-- The strongest of each run, without the exact rows that only check an estimate.
WITH asked AS (
    SELECT run, spec ->> 'method' AS method, spec ->> 'metric' AS metric, spec ->> 'given' AS given
    FROM runs WHERE run IN getvariable('asked')
),
strongest AS (
    SELECT *, (run, component, method, coalesce(from_end, -1), coalesce(span, '')) AS cell
    FROM stored.patch_effects JOIN asked USING (run, method)
    QUALIFY row_number() OVER (PARTITION BY run ORDER BY abs(effect) DESC, component) <= 20
),
checks AS (
    SELECT (run, component, method, coalesce(from_end, -1), coalesce(span, '')) AS cell, exact, correlation
    FROM patch_checks
),
templates AS (
    SELECT cell, min(effect) AS lowest_template, max(effect) AS highest_template
    FROM (
        SELECT (run, component, method, coalesce(from_end, -1), coalesce(span, '')) AS cell, avg(change) AS effect
        FROM stored.effects JOIN stored.task_clusters USING (run, document)
        WHERE template IS DISTINCT FROM "group" AND template NOTNULL GROUP BY cell, template
    ) GROUP BY cell HAVING count(*) > 1
)
SELECT
    component, method, metric, from_end, span, effect, change_within_range(metric, low) AS low,
    change_within_range(metric, high) AS high, share, share_low, share_high, n, exact,
    correlation, lowest_template, highest_template,
    if(given NOTNULL, median(effect / nullif(share, 0)) OVER (PARTITION BY run, from_end, span), NULL) AS gap, run
FROM strongest LEFT JOIN checks USING (cell) LEFT JOIN templates USING (cell)
ORDER BY metric, method, abs(effect) DESC, component
