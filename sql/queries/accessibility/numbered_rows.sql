-- Every row to capture, once: the probing rows, and a natural sample of each split.
-- A natural sample is whole sequences, up to the split's budget of tokens. Only the training
-- sample, which is the pool for mining, is made of windows when the probing rows are, lest a
-- probe learn to tell the two kinds of context apart.
WITH sequence_sizes AS (
    SELECT split, sequence, sequence_draw, count(*) AS size FROM draws WHERE position > 0 GROUP BY ALL
),
sampled_sequences AS (
    SELECT sequence FROM sequence_sizes JOIN quotas USING (split)
    WHERE split <> 'train' OR getvariable('window') IS NULL
    QUALIFY sum(size) OVER (PARTITION BY split ORDER BY sequence_draw, sequence) - size < tokens
),
pool_windows AS (
    SELECT sequence, position, position + 1 - getvariable('window') AS start
    FROM draws JOIN quotas USING (split)
    WHERE split = 'train' AND position + 1 >= getvariable('window')
    QUALIFY row_number() OVER (ORDER BY draw, sequence, position) * getvariable('window') <= tokens
),
needed AS (
    SELECT sequence, position, start, swap_position, swap_token, false AS in_sample FROM passages
    UNION ALL BY NAME
    SELECT sequence, position, 0 AS start, true AS in_sample
    FROM draws SEMI JOIN sampled_sequences USING (sequence)
    UNION ALL BY NAME
    SELECT *, true AS in_sample FROM pool_windows
),
merged AS (SELECT * EXCLUDE (in_sample), bool_or(in_sample) AS in_sample FROM needed GROUP BY ALL)
SELECT
    row_number() OVER (
        ORDER BY split, in_sample DESC, sequence, start, swap_position, swap_token, position
    ) - 1 AS row,
    split, in_sample, document, sequence, position, start, swap_position, swap_token,
    if(swap_position = position - 1, swap_token, a) AS a,
    if(swap_position = position, swap_token, b) AS b
FROM merged JOIN draws USING (sequence, position)
ORDER BY row
