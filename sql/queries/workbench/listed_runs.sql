-- Every run that a user asked for, the latest first.
SELECT run, kind, corpus, created_at[:16] AS created_at, shown, outdated, command FROM runs
WHERE NOT supporting ORDER BY runs.created_at DESC
