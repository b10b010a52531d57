-- The effect of patching at one position, named by the commonest token there.
-- Key: corpus, model, component, method, direction, metric, from_end, receivers, given, noise, versus_model, blocks
-- kind, method, direction, from_end, receivers, given, noise, blocks, effect, share: As in patch_effects.
-- token_text: The commonest token at that distance from the prompts' ends.
-- token_share: The share of the prompts that have it there.
-- span, span_share: The commonest span there, and the share of the prompts in which it lies there.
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
),
in_spans AS (
    SELECT corpus, from_end, arg_max(span, (prompts, span)) AS span, max(prompts) / sum(prompts) AS span_share
    FROM (
        SELECT corpus, from_end, span, count(*) AS prompts
        FROM (
            SELECT corpus, span, unnest(range(len(prompt) - start, len(prompt) - stop, -1)) AS from_end
            FROM stored.spans JOIN stored.task_items USING (run, corpus, document)
            WHERE side = 'prompt' AND kind <> 'turn' AND reason ISNULL
        ) GROUP BY ALL
    ) GROUP BY ALL
)
SELECT run, corpus, model, component, kind, depth, method, direction, from_end, token_text, token_share, effect, share, n,
    metric, receivers, given, noise, blocks, in_spans.span, span_share, versus_model
FROM patch_effects LEFT JOIN commonest USING (corpus, from_end) LEFT JOIN in_spans USING (corpus, from_end)
WHERE from_end NOTNULL
