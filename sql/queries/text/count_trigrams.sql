-- Count the trigrams inside the sequences of one corpus. Ties in rank go to the lower ids.
WITH long_enough AS NOT MATERIALIZED (SELECT tokens FROM stored.sequences WHERE len(tokens) >= 3),
occurrences AS (
    SELECT unnest(tokens[:-3]) AS a, unnest(tokens[2:-2]) AS b, unnest(tokens[3:]) AS c
    FROM long_enough
),
counts AS (SELECT a, b, c, count(*) AS count FROM occurrences GROUP BY ALL)
SELECT
    *,
    count / (SELECT sum(len(tokens) - 2)::DOUBLE FROM long_enough) AS frequency,
    row_number() OVER (ORDER BY count DESC, a, b, c) AS rank
FROM counts
