-- What one swap changes for one held-out prompt, in the latest `interchange` that made this swap.
-- Key: corpus, model, label, span, component, method, rank, control, draw, metric, document
-- label: The variable that the command was given, if any.
-- span: The item of --at, such as gap.last.
-- component: Where the subspace lies, such as residual:3 or head:9.9.
-- place: The number of this span and component in their run, by depth and then by span.
-- method: whole, das, probe, mean or random.
-- rank: The subspace's number of directions. It is 0 where the classes do not differ at all.
-- control: none for the result; arbitrary, with unrelated answers; or random-weights.
-- draw: The number of a choice of unrelated answers, from 0; otherwise 0.
-- metric, value, change: The metric's name, its value after the swap, and its change by the swap.
-- flipped: Whether the foil beats the answer after the swap.
-- is_read: Whether the label's probe at this place names the prompt's class.
-- cluster: The first document of its group. Intervals are over these.
WITH alike AS (
    SELECT run, (SELECT s.spec ->> 'label' FROM stored.manifests s WHERE s.run = subspaces) AS label FROM (
        SELECT *, inputs ->> 'subspaces' AS subspaces, json_extract(spec, ['$.dtype', '$.bos', '$.test', '$.group_by']) AS reading
        FROM runs WHERE kind = 'interchange' AND shown
    ) QUALIFY reading = arg_max(reading, precedence) OVER (PARTITION BY corpus, model)
),
latest AS (
    FROM (
        SELECT DISTINCT run, corpus, model, precedence, label, span, component, method, size AS rank, metric
        FROM stored.effects JOIN alike USING (run) WHERE control = 'none'
    ) QUALIFY is_latest(precedence, corpus, model, label, span, component, method, rank, metric)
)
SELECT
    run, s.corpus, s.model, span, component, depth, place, method, size AS rank, control, draw, metric, document,
    value, change, flipped, is_read, cluster, label
FROM stored.effects s
SEMI JOIN latest l ON (l.run, l.span, l.component, l.method, l.metric) = (s.run, s.span, s.component, s.method, s.metric)
JOIN alike USING (run)
JOIN stored.task_clusters USING (run, document)
