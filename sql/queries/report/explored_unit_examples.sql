-- The strongest positions of `explored_units`, one to a document, with the shades around each.
WITH traced AS NOT MATERIALIZED (
    SELECT corpus, model, signal, sequence, position, value, highest
    FROM signals JOIN explored_units USING (corpus, model, signal) WHERE position > 0 AND is_latest_versus(corpus, model, versus_model)
),
peaks AS (
    SELECT corpus, model, signal, highest, max(value) AS peak,
        unnest(arg_min(struct_pack(sequence, position), (-value, sequence, position)))
    FROM traced JOIN sequences USING (corpus, sequence) GROUP BY corpus, model, signal, highest, document
),
chosen AS (
    FROM peaks
    QUALIFY row_number() OVER (PARTITION BY corpus, model, signal ORDER BY peak DESC, sequence) <= getvariable('examples')
    UNION ALL BY NAME
    SELECT corpus, model, signal, highest, value AS peak, sequence, position
    FROM top_activations JOIN (FROM explored_units WHERE NOT traced) USING (corpus, model, signal)
    WHERE rank <= getvariable('examples')
),
around AS (
    SELECT *, position + unnest(range(-getvariable('before'), getvariable('after') + 1)) AS near FROM chosen
)
SELECT
    corpus, model, signal, sequence, a.position, format('{:.3g}', peak) AS note,
    list(if(near = a.position, peak, value) / nullif(abs(a.highest), 0) ORDER BY near) AS shades
FROM around a
LEFT JOIN (SELECT * EXCLUDE (highest) RENAME (position AS near) FROM traced) USING (corpus, model, signal, sequence, near)
GROUP BY corpus, model, signal, sequence, a.position, peak
ORDER BY peak DESC, sequence
