-- The cost of one edit over all bigrams' test occurrences, in nats.
-- Key: corpus, model, site, edit
-- edit: own, random or other; or "own less random" and "own less other", paired on each window.
-- bigrams, windows, documents: Those behind it.
-- change, low, high: The mean change in the next token's loss, with a 95% interval. Windows of
--   one document count as dependent, and so do those of one bigram, which share its code.
WITH changes AS (
    SELECT run, corpus, model, site, depth, a, b, edit, document, change FROM pair_removals
    UNION ALL
    SELECT run, o.corpus, o.model, o.site, o.depth, a, b, 'own less ' || c.edit, o.document, o.change - c.change
    FROM pair_removals o JOIN pair_removals c USING (run, a, b, sequence, position)
    WHERE o.edit = 'own' AND c.edit <> 'own'
),
by_document AS (
    SELECT
        struct_pack(run, edit) AS study, sum(change) AS x, count(*) AS weight,
        [document, -1 - (a::BIGINT << 24) - b] AS clusters
    FROM changes GROUP BY run, edit, document, a, b
),
means AS (
    SELECT
        run, corpus, model, site, depth, edit, count(DISTINCT (a, b)) AS bigrams, count(*) AS windows,
        count(DISTINCT document) AS documents, avg(change) AS change
    FROM changes GROUP BY ALL
)
SELECT means.*, low, high FROM means LEFT JOIN mean_interval_by('by_document') USING (run, edit)
