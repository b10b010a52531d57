WITH checks AS (SELECT run, nullif(corr(exact, score), 'nan') AS correlation FROM circuit_parts WHERE source <> 'embedding' OR level = 'edges' GROUP BY run)
SELECT
    size, faithfulness, low, high, "left",
    max(faithfulness) FILTER (control = 'random') OVER by_size AS random,
    max("left") FILTER (control = 'random') OVER by_size AS random_left, n,
    excess, excess_low, excess_high, correlation, lowest_template, highest_template, carried, metric, run
FROM circuit_faithfulness JOIN checks USING (run) WINDOW by_size AS (PARTITION BY run, size)
QUALIFY control = 'none' ORDER BY metric, size
