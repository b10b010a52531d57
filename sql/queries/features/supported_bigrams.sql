-- The bigrams that the test split holds often enough for a score to count, by rank.
WITH tested AS (
    SELECT document, unnest(tokens[:-2]) AS a, unnest(tokens[2:]) AS b
    FROM stored.sequences
    WHERE split = 'test' AND len(tokens) >= 2
),
supported AS (
    SELECT a, b FROM tested GROUP BY ALL
    HAVING count(*) >= getvariable('min_positives')
        AND count(DISTINCT document) >= getvariable('min_documents')
)
SELECT a, b FROM stored.bigram_counts SEMI JOIN supported USING (a, b) ORDER BY rank
