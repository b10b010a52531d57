SELECT
    run, kind, corpus, model, spec ->> 'site' AS site, bytes / 1e6 AS megabytes,
    (facts ->> 'seconds')::DOUBLE AS seconds, date_trunc('second', created_at) AS created_at, shown,
    array_to_string(list_sort(list_distinct(inputs ->> '$.*')), ' ') AS inputs,
    version, outdated, correction, command
FROM runs ORDER BY runs.created_at
