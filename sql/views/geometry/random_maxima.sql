-- The largest cosine among random vectors (figure B.2).
-- Key: simulation, d, m
-- simulation: nearest, the closest of m vectors to a fixed one; or packing, the closest pair.
-- d, m: The dimension, and the number of vectors.
-- cosine, lowest, highest: The mean and the range over the repeats.
WITH latest AS (FROM stored.random_maxima QUALIFY is_latest(precedence))
SELECT run, simulation, d, m, avg(cosine) AS cosine, min(cosine) AS lowest, max(cosine) AS highest
FROM latest GROUP BY ALL
