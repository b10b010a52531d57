-- The units that a probe with k = 1 chose, each with its label.
SELECT corpus, signal, min(label) AS label FROM label_units WHERE k = 1 GROUP BY ALL
