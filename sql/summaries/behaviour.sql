SELECT condition, control, n, accuracy, margin, low, high, change, change_low, change_high
FROM behaviour_summary
ORDER BY condition <> 'intact', condition <> 'counterfactual', norm, control <> 'none', control
