PIVOT (
    SELECT regexp_extract(model, '[0-9]+m') AS Model, read_site AS "Read at", read_depth, condition, format(
        '{:.2f} ({:.2f})', max(mean_f1) FILTER (eval_set = 'natural'), max(mean_f1) FILTER (eval_set = 'probing')
    ) AS cell
    FROM recovery_summary GROUP BY 1, 2, 3, 4
) ON condition IN ('intact' AS Intact, 'erased' AS Erased, 'erased, attention ablated' AS "Attention also ablated")
USING any_value(cell) GROUP BY Model, "Read at"
ORDER BY "Read at" NOT LIKE '%3.hook_resid_pre', "Read at" LIKE '%4.hook_resid_pre', "Read at" LIKE '%mlp_out', "Read at" LIKE '%post', "Read at"
