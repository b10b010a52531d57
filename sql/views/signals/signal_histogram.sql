-- The positions, position 0 aside, at which a signal lies in one of 40 equal bins. For kl, it is
-- against the latest other model.
-- Key: corpus, model, signal, low
-- low, high: The bin's edges.
-- positions: How many fall in it.
WITH inside AS NOT MATERIALIZED (FROM signals WHERE position > 0 AND is_latest_versus(corpus, model, versus_model)),
ranges AS (
    SELECT corpus, model, signal, min(value)::DOUBLE AS least_value,
        greatest(max(value) - least_value, 1e-6) / 40 AS step
    FROM inside GROUP BY corpus, model, signal
)
SELECT
    corpus, model, signal, least_value + step * least(39, floor((value - least_value) / step)) AS low,
    low + step AS high, count(*) AS positions
FROM inside JOIN ranges USING (corpus, model, signal)
GROUP BY corpus, model, signal, low, step
