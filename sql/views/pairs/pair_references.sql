-- One context or reference token behind the pair codes. All come from training documents.
-- Key: corpus, model, run, role, item
-- run: The `design` of `pair_runs`.
-- role: context, first or second.
-- item: Its number, from 0. The contexts with even numbers are one half.
-- tokens: Its token ids.
SELECT run, r.corpus, r.model, role, item, tokens
FROM (SELECT DISTINCT design AS run, corpus, model FROM pair_runs) r
JOIN stored.pair_references USING (run)
