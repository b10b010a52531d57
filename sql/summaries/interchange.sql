SELECT
    method, rank, control, metric, span, component, effect, low, high, whole, flipped, selectivity,
    selectivity_low, selectivity_high, probe_accuracy, n, run
FROM interchange_best
ORDER BY metric <> 'margin', metric, control <> 'none', list_position(['whole', 'das', 'probe', 'mean'], method)
