SELECT depth, text, change, change_low, change_high, random_change, own_positions, own_change
FROM loss_effects ORDER BY depth, change DESC
