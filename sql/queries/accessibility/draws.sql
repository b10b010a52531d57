-- Every position from `first_drawn` on, with the token before it (a), its own (b) and a seeded
-- random draw.
-- All features take their rows in the order of this one draw, so they share their negatives.
WITH drawn_sequences AS (
    SELECT *, mix(sequence + mix(getvariable('seed'))) AS sequence_draw
    FROM stored.sequences
    WHERE len(tokens) >= 2
),
unnested AS (
    SELECT
        sequence, document, split, sequence_draw,
        unnest(range(1, len(tokens)))::INTEGER AS position,
        unnest(tokens[:-2]) AS a,
        unnest(tokens[2:]) AS b
    FROM drawn_sequences
    UNION ALL
    SELECT sequence, document, split, sequence_draw, 0, NULL, tokens[1]
    FROM drawn_sequences WHERE getvariable('first_drawn') = 0
)
SELECT
    * EXCLUDE (split), split::ENUM('train', 'validation', 'test') AS split,
    mix(sequence_draw + position::BIGINT * 2654435761) AS draw
FROM unnested
-- A board property is neither true nor false where there is no board.
WHERE NOT getvariable('only_boards')
    OR (sequence, position) IN (SELECT (sequence, position) FROM stored.boards)
