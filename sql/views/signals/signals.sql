-- A signal's value at one position. Traces of different sequences add up.
-- Key: corpus, model, signal, sequence, position
-- value: For loss, -log P(the next token), so a sequence's last position has no row. For entropy,
--   that of the next token. For a probe, its logit.
WITH latest AS (
    SELECT t.corpus, t.model, signal, sequence, arg_max(run, t.precedence) AS run
    FROM traced_signals t JOIN stored.read_sequences USING (run)
    GROUP BY ALL
)
SELECT run, corpus, model, signal, sequence, position, value
FROM stored.signal_values SEMI JOIN latest USING (run, signal, sequence)
