-- The features' probes beat their controls at the best site, paired by feature.
WITH scores AS MATERIALIZED (
    SELECT struct_pack(corpus, model, kind, site, depth, context, negatives) AS probes, control, feature, f1, a, b, run
    FROM controlled_scores WHERE eval_set = 'natural' AND supported
),
leads AS (
    SELECT struct_pack(probes, c.control) AS study, m.f1 - c.f1 AS x, c.f1, [m.a, m.b] AS clusters
    FROM (FROM scores WHERE control = 'none') m JOIN (FROM scores WHERE control <> 'none') c USING (probes, feature)
),
rivals AS (
    SELECT probes, list(a_control(control_words(control), f1, lead, low, high)) AS controls
    FROM (SELECT unnest(study), avg(f1) AS f1, avg(x) AS lead FROM leads GROUP BY study)
    JOIN mean_interval_by('leads') USING (probes, control) GROUP BY probes
),
means AS (
    SELECT probes, unnest(probes), mode(run ORDER BY run) AS run, avg(f1) AS value, count(*) AS groups
    FROM scores WHERE control = 'none' GROUP BY probes
)
SELECT
    'Can features be read from the model?' AS question, 'probe_depth' AS chart, corpus, model, run,
    json_array(kind, context, negatives)::VARCHAR AS claim, format('{} probes@{}', kind, site_name(site, depth)) AS subject,
    format(
        'linear probes with {} negatives read {} {} at {} better than their controls', negatives, groups,
        if(kind LIKE '%gram', kind, 'feature') || if(groups = 1, '', 's'), site_words(site, depth)
    ) AS asserts,
    'mean F1' AS quantity, value, 1 AS aim, (controls ISNULL)::INTEGER AS turn, value + (controls NOTNULL)::INTEGER AS merit,
    count(*) OVER (PARTITION BY corpus, model, kind, context, negatives) AS choices, groups, 'features' AS units, controls
FROM means LEFT JOIN rivals USING (probes)
