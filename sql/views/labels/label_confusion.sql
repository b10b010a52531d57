-- How often a label's probe took one class for another.
-- Key: corpus, model, label, site, pool, method, k, test_corpus, seed, truth, predicted
-- truth, predicted: The two classes.
-- rows, share: The rows, and their share of those of the true class.
WITH counted AS (
    SELECT run, corpus, model, label, site, depth, pool, method, k, seed, test_corpus, truth, predicted,
        count(*) AS rows
    FROM label_predictions WHERE task = 'classes' GROUP BY ALL
)
SELECT *, rows / sum(rows) OVER (PARTITION BY run, seed, truth) AS share FROM counted
