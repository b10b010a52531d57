SELECT
    regexp_extract(model, '[0-9]+m') AS Model, '`' || text || '`' AS Bigram, change AS Erased,
    random_change AS "A random edit as large",
    format('{:.3f} to {:.3f}', excess_low, excess_high) AS "95% interval of the difference",
    format('{:.2f} (n = {})', own_change, own_positions) AS "At its own positions"
FROM loss_effects ORDER BY text
