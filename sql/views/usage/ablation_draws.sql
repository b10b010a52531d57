-- The change in the loss at one position, beside that of one random edit.
-- Key: corpus, model, signal, setting, seed, draw, sequence, position
-- signal: With --together, the names with a plus between them.
-- seed, draw: The run's seed, and the random edit's number in that run.
-- value: What the signal was set to. Null for the mean of a head or another whole vector.
-- edited: Whether the edit was made at this position: at all but 0, or at those that --sql named.
-- loss: That of the next token, with no edit.
-- change: How much the edit raises it, in nats.
-- random_change: The same if every activation moves just as far, along the random direction.
-- precedence: As in runs.
-- in_sample: Whether a query chose the signal by results on this text. The summary then has no interval.
WITH current AS (
    SELECT a.*, (spec ->> 'seed')::INTEGER AS seed, (left(definition, 16), round(value, 4)) AS edit
    FROM stored.ablated_signals a JOIN stored.manifests USING (run)
    ANTI JOIN (FROM signal_meanings WHERE NOT is_current) m
        ON m.run = a.run AND m.signal IN string_split(a.signal, ' + ')
    QUALIFY edit = arg_max(edit, a.precedence) OVER (PARTITION BY a.corpus, a.model, a.signal, setting)
),
latest AS (
    SELECT signal, setting, seed, sequence, arg_max(run, a.precedence) AS run, any_value(value) AS value,
        arg_max(coalesce(in_sample, false), a.precedence) AS in_sample
    FROM current a JOIN stored.read_sequences USING (run)
    GROUP BY a.corpus, a.model, signal, setting, seed, sequence
),
measured AS (
    SELECT e.* EXCLUDE (value), signal, setting, seed, l.value, in_sample, e.value - change AS loss
    FROM stored.effects e JOIN latest l ON (l.run, l.signal, l.sequence) = (e.run, e.condition, e.sequence)
)
SELECT
    run, e.corpus, e.model, signal, setting, e.seed, e.value, sequence, position, e.edited,
    e.loss::FLOAT AS loss, e.change::FLOAT AS change, r.change::FLOAT AS random_change, e.precedence,
    r.draw, e.in_sample
FROM (FROM measured WHERE control = 'none') e
JOIN (FROM measured WHERE control = 'random') r USING (run, signal, setting, sequence, position)
