-- The strongest of each run, without the exact rows that only check an estimate.
WITH asked AS (SELECT run, spec ->> 'method' AS method FROM runs WHERE run IN getvariable('asked')),
checks AS (SELECT run, component, from_end, exact, correlation FROM patch_checks)
SELECT e.component, e.method, e.from_end, effect, low, high, share, share_low, share_high, n, exact, correlation
FROM stored.patch_effects e SEMI JOIN asked USING (run, method)
LEFT JOIN checks c ON (c.run, c.component) = (e.run, e.component) AND c.from_end IS NOT DISTINCT FROM e.from_end
QUALIFY row_number() OVER (PARTITION BY e.run ORDER BY abs(effect) DESC, e.component) <= 20
ORDER BY e.method, abs(effect) DESC, e.component
