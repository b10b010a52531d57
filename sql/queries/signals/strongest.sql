-- The `most` strongest positions of the signal with these `names`, one to a document. They come
-- from `top` or from `trace`, whichever has read more positions.
WITH traced AS (
    SELECT sequence, position, value, document
    FROM signals JOIN sequences USING (corpus, sequence)
    WHERE signal = getvariable('names')[1] AND model = getvariable('own_model') AND position > 0
),
by_document AS (
    SELECT unnest(arg_min(struct_pack(sequence, position, value), (-value, sequence, position)))
    FROM traced GROUP BY document
),
found AS (
    SELECT
        sequence, position, value,
        if(max(rank) OVER () < getvariable('most'), 0, positions) AS positions, 'top' AS source
    FROM top_activations JOIN (SELECT run, signal, positions FROM unit_statistics) USING (run, signal)
    WHERE signal = getvariable('names')[2] AND model = getvariable('own_model')
    UNION ALL
    SELECT *, (SELECT count(*) FROM traced), 'trace' FROM by_document
),
chosen AS (FROM found QUALIFY 1 = dense_rank() OVER (ORDER BY positions DESC, source))
SELECT row_number() OVER (ORDER BY value DESC, sequence) AS rank, value, sequence, position, subset
FROM chosen JOIN sequences USING (sequence)
ORDER BY rank LIMIT getvariable('most')
