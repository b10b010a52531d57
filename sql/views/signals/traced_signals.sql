-- One run's trace of a signal, if it measured what the latest trace of that name did.
-- Key: corpus, model, signal, run
-- kind: loss, entropy, kl, neuron, latent, probe, vector, unit, pair, head, attention, mlp or residual.
-- source: The run that its probe, code or SAE came from.
-- is_partial: Whether --sql chose only some positions of its sequences.
-- precedence: Where these runs overlap, `signals` shows the highest.
SELECT run, t.corpus, t.model, signal, t.kind, site, depth, bos, dtype, t.precedence, source,
    (spec ->> 'positions') NOTNULL AS is_partial,
    if(signal = 'kl', spec ->> '$.versus_model.name', NULL) AS versus_model
FROM stored.traced_signals t JOIN runs USING (run)
SEMI JOIN (FROM signal_meanings WHERE is_current) USING (run, signal)
WINDOW same_name AS (PARTITION BY t.corpus, t.model, signal)
QUALIFY definition = arg_max(definition, t.precedence) OVER same_name
    AND supporting = bool_and(supporting) OVER same_name
