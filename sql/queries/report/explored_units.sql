-- The `most` signals to show: first those that were traced or ablated, then each site's highest.
WITH measured AS (
    SELECT corpus, model, signal, depth, active, mean, highest, positions, false AS traced,
        row_number() OVER (PARTITION BY run, site, dictionary ORDER BY highest DESC, unit) AS turn
    FROM unit_statistics WHERE active > 0
    UNION ALL
    SELECT
        corpus, model, signal, depth, avg((value > 0)::INTEGER), avg(value), max(value), count(*), true, 0
    FROM signals JOIN (SELECT DISTINCT corpus, model, signal, depth FROM traced_signals) USING (corpus, model, signal)
    WHERE position > 0 AND is_latest_versus(corpus, model, versus_model) GROUP BY corpus, model, signal, depth
),
once AS (FROM measured QUALIFY 1 = row_number() OVER (PARTITION BY corpus, model, signal ORDER BY turn))
SELECT once.*, r2 AS bigram_r2
FROM once
LEFT JOIN (FROM signal_ngrams WHERE explained_by = 'bigram') USING (corpus, model, signal)
LEFT JOIN (SELECT DISTINCT corpus, model, signal, true AS ablated FROM stored.ablated_signals) USING (corpus, model, signal)
ORDER BY ablated IS NULL, turn, signal, corpus, model LIMIT getvariable('most')
