SELECT
    condition, control, metric, n, accuracy, margin, value, low, high, change, change_low, change_high,
    excess, excess_low, excess_high, lowest_template, highest_template, run
FROM behaviour_summary
ORDER BY
    metric <> 'margin', metric, condition <> 'intact', condition <> 'counterfactual',
    list_transform(regexp_extract_all(edit, '[0-9]{1,9}'), lambda number: number::INTEGER), edit, norm,
    control <> 'none', control
