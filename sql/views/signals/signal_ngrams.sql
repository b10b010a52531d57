-- The share of a signal's variance that n-grams predict on test documents, position 0 aside.
-- Key: corpus, model, signal, explained_by
-- explained_by: token, bigram or trigram, by training means that are shrunk towards the next
--   shorter context; or additive, a term for the token plus one for the token before.
-- r2: 1 less the squared error over the variance. Null if the signal is constant there.
-- low, high: Its 95% interval over documents, if there are 3 or more.
-- positions, documents: The test positions and their documents.
WITH latest AS (
    FROM stored.ngram_errors SEMI JOIN (FROM signal_meanings WHERE is_current) USING (run, signal)
    QUALIFY is_latest(precedence, corpus, model, signal)
),
explained AS (
    SELECT struct_pack(run, signal, explained_by) AS study, total - error AS x, total AS weight
    FROM latest
),
pooled AS (
    SELECT
        run, corpus, model, signal, explained_by, 1 - sum(error) / nullif(sum(total), 0) AS r2,
        sum(positions)::BIGINT AS positions, count(*) AS documents
    FROM latest GROUP BY ALL
)
SELECT
    pooled.run, corpus, model, signal, explained_by, r2, low, if(high > 1, 1, high) AS high,
    positions, documents
FROM pooled LEFT JOIN mean_interval_by('explained') USING (run, signal, explained_by)
