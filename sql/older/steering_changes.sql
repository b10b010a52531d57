SELECT * EXCLUDE (spec), 'steered' AS condition, spec ->> 'metric' AS metric
FROM stored.steering_changes JOIN (SELECT run, spec FROM stored.manifests) USING (run)
