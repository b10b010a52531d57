SELECT
    subset AS "Text", positions AS "Positions", kl AS "KL", format('{:.2f} to {:.2f}', s.low, s.high) AS "95% interval",
    random_kl AS "Random changes", verdict AS "More than those?"
FROM diff_summary s JOIN findings f ON f.run = s.run AND ends_with(subject, ' on ' || subset)
ORDER BY subset <> 'all', kl DESC
