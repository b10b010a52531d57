-- A label's probe beats its controls, at the best of its sites. Several seeds are averaged.
WITH scores AS (
    SELECT
        corpus, model, label, pool, method, test_corpus, site, depth, k, metric, control, max(run) AS run,
        max(groups) AS groups, avg(value) AS value, avg(difference) AS lead, avg(difference_low) AS low,
        avg(difference_high) AS high
    FROM label_scores WHERE metric IN ('r2', if(k ISNULL, 'accuracy', 'f1')) AND value NOTNULL GROUP BY ALL
),
probes AS (
    SELECT
        corpus, model, label, pool, method, test_corpus, site, depth, k, metric, max(groups) AS groups,
        max(run) FILTER (control = 'none') AS run, max(value) FILTER (control = 'none') AS value,
        list(a_control(control_words(control), scores.value, lead, low, high)) FILTER (control <> 'none') AS controls
    FROM scores GROUP BY corpus, model, label, pool, method, test_corpus, site, depth, k, metric
)
SELECT
    if(k ISNULL, 'Can a label be read from the model?', 'Are a few units enough to read a label?') AS question,
    if(k ISNULL, 'label_depth', 'label_sparsity') AS chart, corpus, model, run,
    json_array(label, pool, method, test_corpus, k)::VARCHAR AS claim,
    'label:' || label || '@' || site_name(site, depth) AS subject,
    concat(
        if(method = 'linear', 'a linear', 'a ' || method), ' probe', ' of ' || k || if(k = 1, ' unit', ' units'),
        ' reads the label ', label, 
        if(len(classes) <= 3 AND try_cast(classes[1] AS DOUBLE) ISNULL, ' (' || array_to_string(classes, ' or ') || ')', ''),
        ' at ', site_words(site, depth), ' with ' || nullif(pool, 'last') || ' pooling', ' in the corpus “' || test_corpus || '”',
        ' better than its controls'
    ) AS asserts,
    'held-out ' || metric_words(metric) AS quantity, value, 1 AS aim, value - depth * 1e-9 AS merit, k AS turn,
    groups, controls, count(*) OVER (PARTITION BY corpus, model, label, pool, method, test_corpus, k ISNULL) AS choices
FROM probes
JOIN (SELECT run, nullif((spec -> 'classes')::VARCHAR[], []) AS classes FROM stored.manifests WHERE kind = 'labels') USING (run)
