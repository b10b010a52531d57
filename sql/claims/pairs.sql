-- Real bigrams have longer codes than pairs that never occur, at the best depth.
WITH summary AS MATERIALIZED (FROM pair_summary WHERE ratio NOTNULL),
untrained AS (SELECT corpus, model, site, ratio AS y, low AS y_low, high AS y_high FROM summary WHERE control <> 'none')
SELECT
    'Do real bigrams have larger codes?' AS question, 'pair_norms' AS chart, corpus, model, run, '' AS claim,
    'pair codes@' || depth AS subject,
    format('real bigrams have longer codes at depth {} than pairs that never occur', depth) AS asserts,
    'ratio of their lengths' AS quantity, ratio AS value, 1 AS aim, count(*) OVER (PARTITION BY corpus, model) AS choices,
    bigrams AS groups, 'bigrams' AS units,
    list_concat(
        [a_control('equal lengths', 1, ratio - 1, low - 1, high - 1, is_nothing := true)],
        if(y ISNULL, [], [unpaired_control(control_words('random-weights'), ratio, low, high, y, y_low, y_high)])
    ) AS controls
FROM summary LEFT JOIN untrained USING (corpus, model, site) WHERE control = 'none'
