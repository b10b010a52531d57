SELECT
    site, dictionary, count(*) AS units, count(*) FILTER (active = 0) AS never_active,
    median(active) AS median_active, arg_max(signal, (highest, -unit)) AS strongest,
    max(highest) AS highest, max(positions) AS positions, any_value(run) AS run
FROM unit_statistics WHERE run IN getvariable('asked')
GROUP BY site, depth, dictionary ORDER BY depth, site, dictionary NULLS FIRST
