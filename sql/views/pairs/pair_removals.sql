-- One edit at one test occurrence of a bigram, from the latest `usage pairs` at its depth.
-- Key: corpus, model, site, a, b, edit, sequence, position
-- edit: own subtracts its code; random a random vector, and other another bigram's code, as long.
-- codes: The run whose codes were removed. `pair_codes` may show those of a later command.
-- loss: That of the next token, with no edit.
-- change: How much the edit raises it, in nats.
-- advantage: The bigram's unweighted advantage.
WITH latest AS (
    SELECT run, spec ->> 'site' AS site, (spec ->> 'depth')::INTEGER AS depth, inputs ->> 'pairs' AS codes
    FROM stored.manifests WHERE kind = 'pair_removal' AND shown
    QUALIFY is_latest(precedence, corpus, model, site)
)
SELECT
    r.run, r.corpus, r.model, site, depth, c.a, c.b, text, count, unweighted AS advantage, edit,
    document, sequence, position, loss, change, codes
FROM latest
JOIN stored.pair_removals r USING (run)
JOIN stored.pair_codes c ON (c.run, c.feature) = (codes, r.feature)
JOIN stored.manifests m ON m.run = codes
JOIN stored.advantages v ON (v.run, v.method, v.a, v.b) = (m.inputs ->> 'advantage', 'model', c.a, c.b)
