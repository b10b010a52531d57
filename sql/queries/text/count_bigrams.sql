-- Count the bigrams inside the sequences of one corpus. Ties in rank go to the lower ids.
WITH long_enough AS NOT MATERIALIZED (SELECT tokens FROM stored.sequences WHERE len(tokens) >= 2),
occurrences AS (SELECT unnest(tokens[:-2]) AS a, unnest(tokens[2:]) AS b FROM long_enough),
counts AS (SELECT a, b, count(*) AS count FROM occurrences GROUP BY ALL)
SELECT
    *,
    count / (SELECT sum(len(tokens) - 1)::DOUBLE FROM long_enough) AS frequency,
    row_number() OVER (ORDER BY count DESC, a, b) AS rank
FROM counts
