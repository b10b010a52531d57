-- The five surest hits and mistakes of each label's probe. For a number, the best and the worst.
WITH judged AS (
    SELECT
        run, coalesce(test_corpus, corpus) AS corpus, sequence, position, task,
        abs(try_cast(truth AS DOUBLE) - score) AS error,
        if(task = 'number', error <= median(error) OVER (PARTITION BY run), truth = predicted) AS hit,
        CASE WHEN task = 'number' THEN 0.5 WHEN positive IS NULL THEN exp(score)
            ELSE 1 / (1 + exp(-abs(score))) END AS sureness,
        CASE WHEN task = 'number' THEN format('{}, taken for {:.3g}', truth, score)
            WHEN hit THEN truth ELSE truth || ', taken for ' || predicted END AS note
    FROM label_predictions JOIN (SELECT DISTINCT run, positive FROM label_runs) USING (run)
    QUALIFY seed = min(seed) OVER (PARTITION BY run)
)
SELECT
    run, corpus, sequence, position, note, sureness, if(hit, 'Surest hits', 'Mistakes') AS list,
    count(*) OVER (PARTITION BY run, hit) AS total,
    row_number() OVER (
        PARTITION BY run, hit ORDER BY if(task = 'number', if(hit, error, -error), -sureness), sequence, position
    ) AS turn
FROM judged QUALIFY turn <= 5 ORDER BY run, hit DESC, turn
