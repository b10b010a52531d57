WITH at_depth AS (FROM interchange_effects WHERE depth = 2 AND span = 'last')
SELECT
    '' AS Bigram, '' AS Consequent, max(probe_accuracy) AS "Probe's accuracy",
    max(format('{:.2f} ({:.2f} to {:.2f})', effect, low, high)) FILTER (method = 'whole' AND control = 'none') AS Whole,
    max(effect) FILTER (method = 'probe' AND control = 'none') AS Probe,
    max(effect) FILTER (method = 'mean' AND control = 'none') AS Mean,
    max(effect) FILTER (method = 'das' AND control = 'none') AS DAS,
    max(effect) FILTER (method = 'das' AND control = 'arbitrary') AS "DAS, unrelated answers",
    max(effect) FILTER (method = 'random' AND control = 'none') AS Random
FROM at_depth
