SELECT
    level AS Level, size AS Size, c.faithfulness AS Faithfulness,
    format('{:.2f} to {:.2f}', c.low, c.high) AS "95% interval", r.faithfulness AS "Random circuits",
    c."left" AS "Left without it", c.n AS Prompts
FROM circuit_faithfulness c JOIN circuit_faithfulness r USING (run, level, size)
WHERE c.control = 'none' AND r.control = 'random' ORDER BY level DESC, size
