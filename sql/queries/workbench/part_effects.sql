-- What patching the part `name` does to each task.
SELECT corpus AS task, metric, method, direction, effect, low, high, share FROM patch_effects
WHERE component = $name AND model = $model AND coalesce(from_end::VARCHAR, span, receivers, given, noise, versus_model) ISNULL
ORDER BY ALL
