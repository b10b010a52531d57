SELECT
    signal, count(*) AS positions, avg(value) AS mean, stddev_pop(value) AS sd,
    min(value) AS lowest, max(value) AS highest
FROM stored.signal_values WHERE run IN getvariable('asked') GROUP BY signal
