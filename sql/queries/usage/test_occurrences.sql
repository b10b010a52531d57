-- Up to `most` test occurrences of each bigram in `wanted` that have a next token, spread over
-- documents. `tokens` ends in the bigram, and is at most `length` long.
WITH places AS (
    SELECT
        document, sequence, unnest(range(1, len(tokens) - 1))::INTEGER AS position,
        unnest(tokens[:-3]) AS a, unnest(tokens[2:-2]) AS b
    FROM stored.sequences WHERE split = 'test' AND len(tokens) > 2
),
shuffled AS (
    SELECT
        *, mix(mix(sequence + mix(getvariable('seed'))) + position) AS draw,
        row_number() OVER (PARTITION BY a, b, document ORDER BY draw, sequence, position) AS turn
    FROM places JOIN wanted USING (a, b)
),
chosen AS (
    FROM shuffled
    QUALIFY row_number() OVER (PARTITION BY a, b ORDER BY turn, draw, sequence, position) <= getvariable('most')
)
SELECT
    slot, feature, chosen.document, sequence, position, tokens[position + 2] AS next,
    tokens[greatest(1, position + 2 - getvariable('length')):position + 1] AS tokens
FROM chosen JOIN stored.sequences USING (sequence)
ORDER BY slot, sequence, position
