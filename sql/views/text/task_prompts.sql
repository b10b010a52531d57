-- One prompt of a task, with the reason if it is left out.
-- Key: corpus, document
-- prompt_text, counterfactual_text, answer_text, foil_text: As they were given. Of a list, the first.
-- prompt, counterfactual: Their tokens.
-- answers, foils: The tokens of each member of the list.
-- reason: Why it is not scored; null if it is.
-- patch_reason: Why it is not patched; null if it is, or if the task has no counterfactual.
SELECT
    run, corpus, document, given ->> 'prompt' AS prompt_text,
    given ->> 'counterfactual' AS counterfactual_text, given ->> '$.answers[0]' AS answer_text,
    given ->> '$.foils[0]' AS foil_text, prompt, counterfactual, answers, foils, reason,
    coalesce(reason, if(
        len(prompt) <> len(counterfactual),
        format('it has {} tokens, and its counterfactual {}', len(prompt), len(counterfactual)), NULL
    )) AS patch_reason
FROM stored.task_items
