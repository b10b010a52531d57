WITH best AS (
    SELECT corpus, depth, method, control, max(-effect) AS score FROM interchange_effects GROUP BY ALL
)
SELECT
    corpus AS Task,
    avg(score) FILTER (method = 'whole' AND control = 'none') AS Whole,
    avg(score) FILTER (method = 'mean' AND control = 'none') AS Mean,
    avg(score) FILTER (method = 'probe' AND control = 'none') AS Probe,
    avg(score) FILTER (method = 'das' AND control = 'none') AS DAS,
    avg(score) FILTER (method = 'das' AND control = 'arbitrary') AS "DAS, unrelated answers",
    avg(score) FILTER (method = 'random' AND control = 'none') AS Random
FROM best GROUP BY corpus ORDER BY corpus
