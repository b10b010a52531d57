SELECT
    size, faithfulness, low, high, "left",
    max(faithfulness) FILTER (control = 'random') OVER by_size AS random,
    max("left") FILTER (control = 'random') OVER by_size AS random_left, n
FROM circuit_faithfulness WINDOW by_size AS (PARTITION BY size)
QUALIFY control = 'none' ORDER BY size
