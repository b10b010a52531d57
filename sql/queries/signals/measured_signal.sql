-- A row if `top` or `trace` has measured the signal with these `names`.
SELECT signal FROM (SELECT model, signal FROM traced_signals UNION ALL SELECT model, signal FROM unit_statistics)
WHERE signal IN getvariable('names') AND model = getvariable('own_model') LIMIT 1
