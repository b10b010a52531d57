-- The corpora on which `top` or `trace` has measured the signal `name`.
SELECT DISTINCT corpus
FROM (SELECT corpus, model, signal FROM traced_signals UNION ALL SELECT corpus, model, signal FROM unit_statistics)
WHERE signal = $name AND model = $model ORDER BY corpus
