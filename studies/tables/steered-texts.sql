SELECT
    condition || if(control = 'random', ', with random directions', '') AS Condition,
    max(value) FILTER (metric = 'score') AS "P(negative)",
    max(format('{:.2f} to {:.2f}', change_low, change_high)) FILTER (metric = 'score' AND condition <> 'intact')
        AS "95% interval of its change",
    max(format('{:.2f} to {:.2f}', excess_low, excess_high)) FILTER (metric = 'score') AS "Of the lead over random",
    max(value) FILTER (metric = 'logprob') AS "Log-probability", max(value) FILTER (metric = 'repetition') AS Repetition
FROM generation_summary GROUP BY generation_summary.condition, control
ORDER BY generation_summary.condition <> 'intact', generation_summary.condition DESC, control
