-- One held-out prompt's metric with one circuit alone and with it removed, in any run of `circuit`.
-- Key: run, size, control, draw, document
-- size, control: As in circuit_faithfulness.
-- draw: The number of a random circuit, from 0; otherwise 0.
-- intact, counterfactual: The metric with no part taken from the counterfactual, and with all.
-- alone, removed: The metric when all but the circuit comes from there, and when only it does.
WITH measured AS MATERIALIZED (
    SELECT run, corpus, model, condition, size, control, draw, document, value, change
    FROM stored.effects WHERE run IN (SELECT run FROM stored.manifests WHERE kind = 'circuit')
),
ends AS (
    SELECT run, document, value - change AS intact, value AS counterfactual
    FROM measured WHERE condition = 'counterfactual'
)
SELECT
    run, corpus, model, size, control, draw, document, intact, counterfactual,
    max(value) FILTER (condition LIKE 'keep %') AS alone,
    max(value) FILTER (condition LIKE 'remove %') AS removed
FROM measured JOIN ends USING (run, document) WHERE size NOTNULL GROUP BY ALL
