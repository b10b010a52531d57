-- What each traced head attends to from the last token of its first few sequences.
WITH last_tokens AS (
    FROM attention WHERE source >= 0
    QUALIFY position = max(position) OVER (PARTITION BY corpus, model, component, sequence)
        AND dense_rank() OVER (PARTITION BY corpus, model, component ORDER BY sequence) <= 6
)
SELECT
    corpus, model, component, sequence, position, format('{:.2f}', max(weight)) AS note,
    list(source) AS sources, list(weight) AS weights
FROM last_tokens GROUP BY corpus, model, component, sequence, position ORDER BY ALL
