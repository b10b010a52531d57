-- Count the bigrams inside the sequences of one corpus. Ties in rank go to the lower ids.
-- Each is packed into one integer, of 21 bits a token, which groups and sorts fastest.
WITH long_enough AS NOT MATERIALIZED (SELECT tokens FROM stored.sequences WHERE len(tokens) >= 2),
occurrences AS (
    SELECT (unnest(tokens[:-2])::BIGINT << 21) + unnest(tokens[2:]) AS packed FROM long_enough
),
counts AS (SELECT packed, count(*) AS count FROM occurrences GROUP BY ALL ORDER BY count DESC, packed)
SELECT
    packed >> 21 AS a, packed & 2097151 AS b, count, count / getvariable('total') AS frequency,
    row_number() OVER () AS rank
FROM counts
