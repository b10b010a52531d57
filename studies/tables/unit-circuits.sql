WITH said AS (
    SELECT *, format('{:.2f} ({:.2f} to {:.2f})', faithfulness, low, high) AS words FROM circuit_faithfulness
)
SELECT
    size AS "Units",
    max(words) FILTER (level = 'neurons' AND control = 'none') AS "Neurons",
    max(faithfulness) FILTER (level = 'neurons' AND control = 'random') AS "Random neurons",
    max(words) FILTER (level = 'latents' AND control = 'none') AS "Latents and errors",
    max(faithfulness) FILTER (level = 'latents' AND control = 'random') AS "Random latents, same errors"
FROM said WHERE level IN ('neurons', 'latents') GROUP BY size ORDER BY size
