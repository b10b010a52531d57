-- Count the trigrams inside the sequences of one corpus, packed as in count_bigrams.
WITH long_enough AS NOT MATERIALIZED (SELECT tokens FROM stored.sequences WHERE len(tokens) >= 3),
occurrences AS (
    SELECT (unnest(tokens[:-3])::BIGINT << 42) + (unnest(tokens[2:-2])::BIGINT << 21)
        + unnest(tokens[3:]) AS packed
    FROM long_enough
),
counts AS (SELECT packed, count(*) AS count FROM occurrences GROUP BY ALL ORDER BY count DESC, packed)
SELECT
    packed >> 42 AS a, (packed >> 21) & 2097151 AS b, packed & 2097151 AS c, count,
    count / getvariable('total') AS frequency, row_number() OVER () AS rank
FROM counts
