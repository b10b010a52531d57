SELECT
    method, rank, control, metric, span, component, effect, chosen_low, chosen_high, whole, flipped,
    selectivity, chosen_selectivity_low, chosen_selectivity_high, probe_accuracy, n, groups, label, run
FROM interchange_best
ORDER BY metric <> 'margin', metric, control <> 'none', list_position(['whole', 'das', 'probe', 'mean'], method)
