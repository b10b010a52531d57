SELECT subset, kl, low, high, random_kl, excess, excess_low, excess_high, positions, groups, run
FROM diff_summary WHERE run IN getvariable('asked') ORDER BY subset <> 'all', kl DESC
