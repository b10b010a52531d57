-- The cost of one edit for one bigram. `usage_features` lists the bigrams that were skipped.
-- Key: corpus, model, site, a, b, edit
-- edit: own, random or other, as in pair_removals.
-- codes: The run whose codes were removed. Join it to the `run` of `pair_codes`.
-- windows: Its test occurrences.
-- change, low, high: The mean change in the next token's loss, with a 95% interval over documents,
--   if there are 3 or more and their windows are not all alike.
-- advantage: The bigram's unweighted advantage.
WITH by_document AS (
    SELECT struct_pack(run, a, b, edit) AS study, sum(change) AS x, count(*) AS weight
    FROM pair_removals GROUP BY run, a, b, edit, document
),
means AS (
    SELECT run, corpus, model, site, depth, a, b, text, count, advantage, edit, count(*) AS windows,
        avg(change) AS change, codes
    FROM pair_removals GROUP BY ALL
)
SELECT means.*, if(high - low > 1e-5, low, NULL) AS low, if(high - low > 1e-5, high, NULL) AS high
FROM means LEFT JOIN mean_interval_by('by_document') USING (run, a, b, edit)
