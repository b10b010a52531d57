SELECT
    CASE control WHEN 'none' THEN 'The choice' WHEN 'random' THEN 'Random directions' ELSE 'Simply asking' END AS Condition,
    depth AS Depth, format('{:g}', norm) AS Norm, change AS "Change in margin",
    format('{:.2f} to {:.2f}', low, high) AS "95% interval",
    format('{:.2f} to {:.2f}', excess_low, excess_high) AS "Of the lead over random", wrong_way AS "Wrong way",
    kl AS "KL on neutral text", n AS Prompts
FROM steering_choice ORDER BY control <> 'none', control DESC
