SELECT
    regexp_extract(model, '[0-9]+m') AS Model, '`' || text || '`' AS Bigram,
    max(validation_f1) FILTER (eraser_rows = 0) AS "No eraser",
    max(validation_f1) FILTER (eraser_rows = 125) AS "125",
    max(validation_f1) FILTER (eraser_rows = 500) AS "500",
    max(validation_f1) FILTER (eraser_rows = 1000) AS "1,000",
    max(validation_f1) FILTER (eraser_rows = 2000) AS "2,000",
    max(validation_f1) FILTER (eraser_rows = 4000) AS "4,000",
    max(validation_f1) FILTER (eraser_rows = 8000) AS "8,000"
FROM erasure_curve GROUP BY ALL HAVING count(*) > 6 ORDER BY 2
