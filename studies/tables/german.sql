WITH joined AS (
    SELECT feature[6:] AS text, document, s.value, e.* EXCLUDE (value)
    FROM ablation_effects e
    JOIN signals s USING (signal, sequence, position)
    JOIN defined_positions USING (sequence, position)
    JOIN sequences USING (sequence)
    WHERE position > 0
),
by_document AS (
    SELECT struct_pack(text) AS study, sum(change) AS x, count(*) AS weight FROM joined GROUP BY text, document
)
SELECT
    text AS Text, count(DISTINCT document) AS Documents, count(*) AS Positions,
    format('{:.2f}', avg(value)) AS "Mean activation", avg(change) AS "Change in loss",
    format('{:.3f} to {:.3f}', any_value(low), any_value(high)) AS "95% interval",
    avg(random_change) AS "A random edit as large"
FROM joined JOIN mean_interval_by('by_document') USING (text)
GROUP BY text ORDER BY avg(change) DESC
