SELECT kind AS "Parts", min(change) AS "Least change", median(change) AS "Median", max(change) AS "Most", arg_max(component, change) AS "In"
FROM diff_weights GROUP BY kind ORDER BY kind
