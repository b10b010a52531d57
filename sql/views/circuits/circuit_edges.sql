-- One edge among the first 50 units of a circuit of neurons or latents.
-- Key: corpus, model, level, metric, versus_model, source, target
-- level: neurons or latents.
-- source: The embedding, a unit, or a dictionary's error.
-- target: A unit, or the logits.
-- weight: The estimated change in the metric if the source came from the counterfactual, and reached
--   only this target, past no other unit. It is the mean over up to 64 training prompts.
-- for_answer: As in circuit_parts.
-- rank: By the size of the weight, from 1.
SELECT
    r.run, r.corpus, r.model, level, metric, versus_model, source, target, weight,
    weight * (m.facts ->> 'sign')::DOUBLE >= 0 AS for_answer,
    row_number() OVER (PARTITION BY r.run ORDER BY abs(weight) DESC, source, target) AS rank
FROM circuit_runs r
JOIN stored.circuit_edges e ON e.run = r.run
JOIN stored.manifests m ON m.run = r.ranking
