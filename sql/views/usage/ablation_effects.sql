-- The change in the loss at one position, when a signal is set at every position but 0.
-- Key: corpus, model, signal, setting, sequence, position
-- value: What the signal was set to.
-- loss: That of the next token, with no edit.
-- change: How much the edit raises it, in nats. Position 0 has none.
-- random_change: The same if every activation moves just as far, along one random direction.
WITH agreeing AS (
    FROM stored.ablated_signals
    QUALIFY definition = arg_max(definition, precedence) OVER (PARTITION BY corpus, model, signal, setting)
),
latest AS (
    SELECT signal, setting, sequence, arg_max(run, a.precedence) AS run, any_value(value) AS value
    FROM agreeing a JOIN stored.read_sequences USING (run)
    GROUP BY a.corpus, a.model, signal, setting, sequence
)
SELECT run, corpus, model, signal, setting, value, sequence, position, loss, change, random_change
FROM stored.ablation_effects JOIN latest USING (run, signal, sequence)
