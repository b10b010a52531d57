-- The effect of patching at one position, named by the commonest token there.
-- Key: corpus, model, component, method, direction, from_end
-- kind, method, direction, from_end, effect, share: As in patch_effects.
-- token_text: The commonest token at that distance from the prompts' ends.
-- token_share: The share of the prompts that have it there.
-- n: The prompts that have this position.
WITH counted AS (
    SELECT corpus, from_end, token, count(*) AS prompts
    FROM (
        SELECT corpus, unnest(prompt) AS token, unnest(range(len(prompt), 0, -1)) AS from_end
        FROM stored.task_items WHERE reason ISNULL
    ) GROUP BY ALL
),
commonest AS (
    SELECT corpus, from_end, arg_max(text, (prompts, token)) AS token_text, max(prompts) / sum(prompts) AS token_share
    FROM counted JOIN tokens USING (corpus, token) GROUP BY ALL
)
SELECT run, corpus, model, component, kind, depth, method, direction, from_end, token_text, token_share, effect, share, n
FROM patch_effects LEFT JOIN commonest USING (corpus, from_end) WHERE from_end NOTNULL
