-- One position of a sequence. Select from it to define a feature.
-- Key: corpus, sequence, position
-- subset: The Pile subset, if the source gave one.
-- token, text: The token there.
-- previous, previous_text: The token before it; null at position 0.
WITH unnested AS (
    SELECT
        corpus, sequence, document, subset, split,
        unnest(range(len(tokens)))::INTEGER AS position,
        unnest(tokens) AS token,
        unnest(list_prepend(NULL, tokens[:-2])) AS previous
    FROM stored.sequences
)
SELECT u.*, t.text, p.text AS previous_text
FROM unnested u
JOIN tokens t ON t.corpus = u.corpus AND t.token = u.token
LEFT JOIN tokens p ON p.corpus = u.corpus AND p.token = u.previous
