SELECT * REPLACE (coalesce(metric, 'margin') AS metric, coalesce(value, margin) AS value)
FROM stored.behaviour_scores
