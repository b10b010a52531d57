SELECT
    metric, condition, control, n, value, low, high, change, change_low, change_high, excess, excess_low,
    excess_high, judge, run
FROM generation_summary WHERE metric IN ('score', 'logprob', 'repetition')
ORDER BY metric <> 'score', metric, condition <> 'intact', edit NULLS FIRST, norm, control
