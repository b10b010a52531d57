-- One of the three positions that a traced head attends to most, from one position.
-- Key: corpus, model, component, sequence, position, source
-- source: The position that is attended to. A BOS token is at -1.
-- weight: The attention that it gets.
-- text, source_text: The tokens at the two positions. A BOS token has none.
WITH latest AS (
    FROM stored.attention_sources SEMI JOIN traced_signals USING (run, signal)
    QUALIFY is_latest(precedence, corpus, model, signal, sequence, position)
)
SELECT
    a.run, a.corpus, a.model, signal AS component, sequence, position, a.source, weight,
    here.text, there.text AS source_text
FROM latest a
JOIN stored.sequences s USING (corpus, sequence)
JOIN tokens here ON here.corpus = a.corpus AND here.token = s.tokens[position + 1]
LEFT JOIN tokens there ON there.corpus = a.corpus AND there.token = s.tokens[nullif(a.source, -1) + 1]
