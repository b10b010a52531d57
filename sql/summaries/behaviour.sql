-- The intact model's KL divergence from itself is 0 by definition, and so is no result.
SELECT
    condition, control, metric, n, accuracy, margin, value, low, high, change, change_low, change_high,
    excess, excess_low, excess_high, lowest_template, highest_template, run
FROM behaviour_summary WHERE (metric, condition) <> ('kl', 'intact')
ORDER BY
    metric <> 'margin', metric, condition <> 'intact', condition <> 'counterfactual',
    list_transform(regexp_extract_all(edit, '[0-9]{1,9}'), lambda number: number::INTEGER), edit, norm,
    control <> 'none', control
