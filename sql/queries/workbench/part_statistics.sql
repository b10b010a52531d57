-- The usual values of the unit `name`.
SELECT corpus, mean, sd, highest, active FROM unit_statistics WHERE signal = $name AND model = $model ORDER BY corpus
