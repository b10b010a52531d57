-- One node, edge or unit, ranked by its estimated effect on the training prompts.
-- Key: corpus, model, level, metric, versus_model, source, target, input
-- level: nodes, edges, neurons or latents.
-- component: Its name in every command, such as head:9.9 or head:8.6->head:9.9.q.
-- source: The embedding, a head, an MLP, a neuron, a latent or a dictionary's error.
-- depth: For the last three, the block that it feeds or lies in.
-- target, input: A head with its query, key or value; or an MLP or the logits, whose input is
--   residual. Both are null for all but edges.
-- score: The estimated change in the metric if it alone came from the counterfactual.
-- exact, checked: That change as measured, and why it was: the part is among the strongest, or was
--   drawn at random. Null for the other parts.
-- for_answer: Whether it works for the answer: patching it moves the metric as the counterfactual does.
-- rank: From 1. A circuit of size n holds the ranks up to n. Among nodes, the embedding is first.
SELECT
    r.run, r.corpus, r.model, level, source, target, input, score, rank, metric,
    concat_ws('->', source, target || if(input = 'residual', '', '.' || input[1])) AS component,
    exact, checked, score * coalesce((m.facts ->> 'sign')::DOUBLE, -1) >= 0 AS for_answer, versus_model, depth
FROM circuit_runs r
JOIN stored.circuit_parts p ON p.run = r.ranking
JOIN stored.manifests m ON m.run = r.ranking
LEFT JOIN stored.circuit_checks c ON c.run = r.run AND c.part = p.part
