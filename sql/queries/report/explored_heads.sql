-- Each head's and MLP's effects on tasks, then a head's habits and its attention to spans.
-- Those with a heading are columns of the table.
SELECT
    corpus, model, component, depth, 'Effect on ' || corpus || ' in nats' AS place,
    method || ', ' || direction AS what, effect AS value, low, high, 0 AS turn,
    if(1 = dense_rank() OVER (PARTITION BY corpus, model, kind ORDER BY parts DESC, method <> 'exact', method, direction),
        'Effect on ' || corpus, NULL) AS heading
FROM (
    SELECT *, count(*) OVER (PARTITION BY corpus, model, kind, method, direction) AS parts
    FROM patch_effects WHERE kind IN ('head', 'mlp') AND metric = 'margin'
        AND coalesce(from_end::VARCHAR, span, receivers, given, noise, versus_model) ISNULL
)
UNION ALL
SELECT
    corpus, model, component, depth, 'Attention in ' || corpus,
    unnest(['previous token', 'induction', 'duplicate token', 'first token']),
    unnest([previous, induction, duplicate, first]), NULL, NULL, unnest([1, 2, 3, 4]),
    unnest(['Previous token', 'Induction', 'Duplicate token', NULL])
FROM head_statistics
UNION ALL
SELECT
    corpus, model, component, depth, 'Attention from the last token in ' || corpus, 'to the span ' || span,
    weight, NULL, NULL, 5 + span_order, NULL
FROM span_attention WHERE source = 'last'
ORDER BY least(turn, 1), corpus, turn, what, depth, component
