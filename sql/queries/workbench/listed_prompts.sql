-- The `most` prompts of a task from number `first` on, as they were given.
SELECT prompt_text AS prompt, answer_text AS answer, foil_text AS foil, counterfactual_text AS counterfactual
FROM task_prompts WHERE corpus = $corpus AND reason ISNULL ORDER BY document LIMIT $most OFFSET $first
