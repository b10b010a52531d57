-- A signal's value at one position. Traces of different sequences add up.
-- Key: corpus, model, signal, versus_model, sequence, position
-- value: For loss, -log P(the next token), so a sequence's last position has no row. For entropy,
--   that of the next token. For kl, KL(model ‖ versus_model) of the next token. For a probe,
--   its logit. For a head, an attention layer, an MLP or the
--   residual, what it adds to the actual next token's logit.
WITH traces AS (
    SELECT t.corpus, t.model, signal, sequence, run, t.precedence, is_partial, versus_model
    FROM traced_signals t JOIN stored.read_sequences USING (run)
    QUALIFY is_partial = bool_and(is_partial) OVER (PARTITION BY t.corpus, t.model, signal, versus_model, sequence)
),
whole AS (
    SELECT signal, versus_model, sequence, arg_max(run, precedence) AS run FROM traces WHERE NOT is_partial
    GROUP BY corpus, model, signal, versus_model, sequence
)
SELECT run, corpus, model, signal, sequence, position, value, versus_model
FROM stored.signal_values JOIN whole USING (run, signal, sequence)
UNION ALL
SELECT run, corpus, model, signal, sequence, position, value, versus_model
FROM stored.signal_values JOIN (SELECT run, signal, sequence, versus_model FROM traces WHERE is_partial) USING (run, signal, sequence)
QUALIFY is_latest(precedence, corpus, model, signal, versus_model, sequence, position)
