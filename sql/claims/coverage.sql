-- The SAE that is best on validation documents beats the baselines, paired by feature. The probes
-- were fitted to the features, and so are a ceiling and no control.
WITH covered AS MATERIALIZED (
    SELECT struct_pack(corpus, model, site, depth, feature_set) AS trial, kind, dictionary, feature, f1, a, b, run
    FROM feature_coverage WHERE counted AND kind <> 'probes'
    QUALIFY kind <> 'sae' OR dictionary = arg_max(dictionary, if(kind = 'sae', validation_coverage, NULL))
        OVER (PARTITION BY corpus, model, site, feature_set)
),
leads AS (
    SELECT struct_pack(trial, c.kind) AS study, s.f1 - c.f1 AS x, c.f1, [s.a, s.b] AS clusters
    FROM (FROM covered WHERE kind = 'sae') s JOIN (FROM covered WHERE kind <> 'sae') c USING (trial, feature)
),
rivals AS (
    SELECT trial, list(a_control(control_words(kind), f1, lead, low, high)) AS controls
    FROM (SELECT unnest(study), avg(f1) AS f1, avg(x) AS lead FROM leads GROUP BY study)
    JOIN mean_interval_by('leads') USING (trial, kind) GROUP BY trial
),
means AS (
    SELECT trial, unnest(trial), run, dictionary, avg(f1) AS value, count(*) AS groups
    FROM covered WHERE kind = 'sae' GROUP BY trial, run, dictionary
)
SELECT
    'Does an SAE have a latent for each known feature?' AS question, 'coverage' AS chart, corpus, model, run, dictionary AS subject,
    format('single latents of {} detect the features ({}) better than the baselines do', dictionary, feature_set) AS asserts,
    'mean F1' AS quantity, value, 1 AS aim, groups, 'features' AS units, controls
FROM means LEFT JOIN rivals USING (trial)
