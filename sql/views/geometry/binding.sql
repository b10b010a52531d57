-- Can the sum of k out of m random directions say which k they are (figure B.3)?
-- Key: k
-- d, m, k: The dimension, the number of directions, and how many are summed.
-- weakest_present: The lowest cosine of the sum with one of its parts, as a mean over repeats.
-- strongest_absent: Its highest cosine with any other direction, likewise.
-- confused: The share of repeats in which that is the higher.
WITH latest AS (FROM stored.bindings QUALIFY is_latest(precedence))
SELECT
    run, d, m, k,
    avg(weakest_present) AS weakest_present,
    avg(strongest_absent) AS strongest_absent,
    avg((strongest_absent > weakest_present)::INTEGER) AS confused
FROM latest GROUP BY ALL
