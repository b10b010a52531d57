-- One text that the model wrote. Runs with other prompts, or another --new-tokens, --samples,
-- --temperature or --seed than the latest, are left out.
-- Key: corpus, model, document, condition, control, draw, sample
-- condition: intact, the edit in words or its --name, or the instruction after "asked: ".
-- control: none for the result, or random for one of the random edits.
-- draw, sample: The numbers of the random edit and of the sample, from 0.
-- prompt, text: What the model read, without any instruction, and what it wrote.
-- tokens, ended: The text's number of tokens, and whether the model ended it.
-- logprob: The mean log-probability of its tokens after the prompt, under the intact model.
-- repetition: The share of its trigrams of tokens that came earlier in it.
-- judge, score: The latest judge of its run, and that judge's score of the text without the prompt.
--   A classifier's scores are model-labelled. An empty text has none.
-- edit, norm: The condition without its added vector's length, and that length.
-- cluster: The first document of its group. Intervals are over these.
WITH alike AS (
    SELECT run FROM stored.generation_conditions WHERE condition = 'intact'
    QUALIFY definition = arg_max(definition, precedence) OVER (PARTITION BY corpus, model)
),
latest AS (
    SELECT run, condition, edit, norm FROM stored.generation_conditions SEMI JOIN alike USING (run)
    QUALIFY is_latest(precedence, corpus, model, condition)
),
judged AS (
    SELECT written AS run, text, judge, score FROM stored.judgements QUALIFY is_latest(precedence, written)
)
SELECT
    run, g.corpus, g.model, document, condition, control, draw, sample, prompt, text, tokens, ended,
    logprob, repetition, judge, score, edit, norm, cluster
FROM stored.generations g
JOIN latest USING (run, condition)
JOIN stored.generation_prompts USING (run, document)
JOIN stored.task_clusters USING (run, document)
LEFT JOIN judged USING (run, text)
