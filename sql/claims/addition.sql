-- Adding a kind of vector promotes the features' targets, at the best of its norms.
SELECT
    'Does adding a feature''s direction promote its next token?' AS question, 'addition_gain' AS chart, corpus, model, run,
    json_array(site, negatives, targets, vector_kind)::VARCHAR AS claim,
    format('{}@{} with norm {:g}', vector_kind, site_name(site, depth), norm) AS subject,
    format(
        'adding {} at {} makes the token that usually follows likelier than random vectors do',
        CASE vector_kind WHEN 'logreg' THEN 'the direction of a feature''s probe' WHEN 'pair' THEN 'a bigram''s code'
            WHEN 'direction' THEN 'the direction' WHEN 'xmeanpos' THEN 'a feature''s mean vector'
            ELSE 'a feature''s ' || vector_kind || ' vector' END,
        site_words(site, depth)
    ) AS asserts,
    'change in its log-probability' AS quantity, gain AS value, 1 AS aim, (vector_kind <> 'logreg')::INTEGER AS turn,
    count(*) OVER (PARTITION BY corpus, model, site, negatives, targets) AS choices, features AS groups, 'features' AS units,
    edit_controls(gain, gain_low, gain_high, gain_vs_random, gain_vs_random_low, gain_vs_random_high, NULL) AS controls
FROM addition_summary WHERE vector_kind NOT IN ('random', 'other')
