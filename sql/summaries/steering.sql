SELECT
    control, signal, depth, norm, metric, change, low, high, excess, excess_low, excess_high, wrong_way,
    kl, max_kl, stands_out, n, run
FROM steering_choice ORDER BY control <> 'none', control DESC
