-- The `most` strongest positions of the signal with these `names`, one to a document. They come
-- from `top` or from `trace`: the later if the two ran the model differently, and otherwise
-- whichever has read more positions.
WITH traced AS (
    SELECT signals.run, sequence, position, value, document
    FROM signals JOIN sequences USING (corpus, sequence)
    WHERE signal = getvariable('names')[1] AND model = getvariable('own_model') AND position > 0
        AND is_latest_versus(corpus, model, versus_model)
),
by_document AS (
    SELECT unnest(arg_min(struct_pack(run, sequence, position, value), (-value, sequence, position)))
    FROM traced GROUP BY document
),
found AS (
    SELECT run, sequence, position, value, positions, 'top' AS source
    FROM (FROM unit_statistics WHERE signal = getvariable('names')[2] AND model = getvariable('own_model'))
    LEFT JOIN top_activations USING (run, signal)
    UNION ALL
    SELECT *, (SELECT count(*) FROM traced), 'trace' FROM by_document
),
alike AS (
    SELECT found.* FROM found JOIN runs USING (run)
    QUALIFY (bos, dtype) = arg_max((bos, dtype), precedence) OVER ()
),
chosen AS (FROM alike QUALIFY 1 = dense_rank() OVER (ORDER BY positions DESC, source DESC))
SELECT row_number() OVER (ORDER BY value DESC, sequence) AS rank, value, sequence, position, subset
FROM chosen JOIN sequences USING (sequence)
WHERE value <> 0 OR NOT starts_with(getvariable('names')[1], 'latent:')
ORDER BY rank LIMIT getvariable('most')
