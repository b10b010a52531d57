-- One text that the model wrote. Runs with other prompts, or another --new-tokens, --samples,
-- --temperature, --top-p, --seed or end token than the latest, are left out.
-- Key: corpus, model, document, condition, control, draw, sample
-- condition: intact, the edit in words or its --name, or the instruction after "asked: ".
-- control: none for the result, or random for one of the random edits.
-- draw, sample: The numbers of the random edit and of the sample, from 0.
-- prompt, text: What the model read, without any instruction, and what it wrote.
-- tokens, ended: The text's number of tokens, and whether the model ended it.
-- logprob: The mean log-probability of its tokens after the prompt, under the intact model.
-- repetition: The share of its trigrams of tokens that came earlier in it.
-- judge, score: The latest judge, and its score of the text without the prompt. A classifier's
--   scores are model-labelled. An empty text has none, and nor has one that only another judge scored.
-- edit, norm: The condition without its added vector's length, and that length.
-- cluster: The first document of its group. Intervals are over these.
-- in_sample: As in behaviour_scores.
WITH alike AS (
    SELECT run FROM stored.generation_conditions WHERE condition = 'intact'
    QUALIFY definition = arg_max(definition, precedence) OVER (PARTITION BY corpus, model)
),
agreeing AS (
    FROM stored.generation_conditions SEMI JOIN alike USING (run)
    QUALIFY definition = arg_max(definition, precedence) OVER (PARTITION BY corpus, model, coalesce(edit, condition))
),
latest AS (
    SELECT run, condition, edit, norm, coalesce(in_sample, false) AS in_sample FROM agreeing
    QUALIFY is_latest(precedence, corpus, model, condition)
),
judged AS (
    SELECT run, text, judge, score FROM judgements
)
SELECT
    run, g.corpus, g.model, document, condition, control, draw, sample, prompt, text, tokens, ended,
    logprob, repetition, judge, score, edit, norm, if(in_sample, 0, cluster) AS cluster, in_sample
FROM stored.generations g
JOIN latest USING (run, condition)
JOIN stored.generation_prompts USING (run, document)
JOIN stored.task_clusters USING (run, document)
LEFT JOIN judged USING (run, text)
