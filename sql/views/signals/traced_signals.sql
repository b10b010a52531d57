-- One run's trace of a signal, if it measured what the latest trace of that name did.
-- Key: corpus, model, signal, run
-- kind: loss, entropy, neuron, latent, probe, vector, unit or pair.
-- precedence: Where these runs overlap, `signals` shows the highest.
SELECT run, t.corpus, t.model, signal, t.kind, site, depth, bos, dtype, t.precedence
FROM stored.traced_signals t JOIN runs USING (run)
WINDOW same_name AS (PARTITION BY t.corpus, t.model, signal)
QUALIFY definition = arg_max(definition, t.precedence) OVER same_name
    AND supporting = bool_and(supporting) OVER same_name
