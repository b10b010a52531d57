SELECT signal, setting, value, subset, documents, positions, loss, change, low, high, random_change,
    excess_low, excess_high
FROM ablation_summary
QUALIFY subset = 'all' OR count(*) OVER (PARTITION BY signal) > 2
ORDER BY signal, subset <> 'all', change DESC
