-- One estimated effect, beside the exact effect of the same patch.
-- Key: corpus, model, component, method, direction, metric, from_end, span, given, noise, versus_model
-- method, direction, from_end, span, given, noise: As in patch_effects.
-- checked: Why it was patched exactly: it is among the strongest, or was drawn at random.
-- estimate, exact: The two effects.
-- correlation, slope: Over all of the run's checks: Pearson's, and that of exact on estimate.
SELECT
    e.run, e.corpus, e.model, e.component, e.method, direction, e.from_end, checked,
    e.effect AS estimate, x.effect AS exact,
    nullif(corr(x.effect, e.effect) OVER whole, 'nan') AS correlation,
    nullif(regr_slope(x.effect, e.effect) OVER whole, 'nan') AS slope, metric, e.span, given, noise, versus_model
FROM patch_effects e
JOIN stored.patch_effects x ON (x.run, x.component) = (e.run, e.component) AND x.from_end IS NOT DISTINCT FROM e.from_end
    AND x.span IS NOT DISTINCT FROM e.span
WHERE checked NOTNULL AND e.method <> 'exact'
WINDOW whole AS (PARTITION BY e.run)
