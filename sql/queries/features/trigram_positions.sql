-- The positions at which a trigram ends.
SELECT
    sequence,
    unnest(list_filter(
        range(2, len(tokens)), lambda p: tokens[p - 1:p + 1] = getvariable('trigram')
    )) AS position
FROM stored.sequences
WHERE list_has_all(tokens, getvariable('trigram'))
