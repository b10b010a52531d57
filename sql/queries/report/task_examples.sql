-- The first prompt of each task that is scored, with the number of such prompts.
SELECT corpus, prompt_text, answer_text, foil_text, counterfactual_text, count(*) OVER (PARTITION BY corpus) AS prompts
FROM task_prompts WHERE reason ISNULL AND answer_text NOTNULL
QUALIFY 1 = row_number() OVER (PARTITION BY corpus ORDER BY document) ORDER BY corpus
