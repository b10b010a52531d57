-- Every run that a user asked for, the latest first.
SELECT run, kind, corpus, strftime(created_at, '%Y-%m-%d %H:%M') AS created_at, shown, outdated, command FROM runs
WHERE NOT supporting ORDER BY runs.created_at DESC
