-- The query of each label that was given by one.
SELECT corpus, spec ->> 'label' AS label, arg_max(spec ->> 'sql', precedence) AS query
FROM runs WHERE kind = 'labels' AND shown AND (spec ->> 'sql') NOTNULL GROUP BY ALL
