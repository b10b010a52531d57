-- A label's probe beats its controls, at the best of its sites. Several seeds are averaged.
-- Of two classes, it also flags more positives than they do, and than it flags negatives.
WITH scores AS (
    SELECT
        corpus, model, label, pool, method, test_corpus, site, depth, k, metric, control, max(run) AS run,
        max(groups) AS groups, avg(value) AS value, avg(difference) AS lead, avg(difference_low) AS low,
        avg(difference_high) AS high, avg(label_scores.low) AS own_low, avg(label_scores.high) AS own_high,
        any_value(fpr) AS fpr, min(negatives) AS negatives
    FROM label_scores
    WHERE (metric IN ('r2', if(k ISNULL, 'accuracy', 'f1')) AND value NOTNULL) OR (k ISNULL AND metric IN ('recall_at_fpr', 'false_alarms'))
    GROUP BY ALL
),
probes AS (
    SELECT
        corpus, model, label, pool, method, test_corpus, site, depth, k, metric, max(groups) AS groups,
        max(run) FILTER (control = 'none') AS run, max(value) FILTER (control = 'none') AS value,
        list(a_control(control_words(control), scores.value, lead, scores.low, scores.high)) FILTER (control <> 'none') AS controls,
        max(own_low) FILTER (control = 'none') AS low, max(own_high) FILTER (control = 'none') AS high,
        max(fpr) AS fpr, max(negatives) FILTER (control = 'none') AS negatives
    FROM scores GROUP BY corpus, model, label, pool, method, test_corpus, site, depth, k, metric
)
SELECT
    if(k ISNULL, 'Can a label be read from the model?', 'Are a few units enough to read a label?') AS question,
    if(k ISNULL, 'label_depth', 'label_sparsity') AS chart, corpus, model, run,
    json_array(label, pool, method, test_corpus, k)::VARCHAR AS claim,
    'label:' || label || '@' || site_name(site, depth) AS subject,
    concat(
        probe_words(method, pool), ' of ' || k || if(k = 1, ' unit', ' units'),
        ' reads the label ', label, 
        if(len(classes) <= 3 AND try_cast(classes[1] AS DOUBLE) ISNULL, ' (' || array_to_string(classes, ' or ') || ')', ''),
        ' at ', site_words(site, depth), pool_words(pool), ' in the corpus “' || test_corpus || '”',
        ' better than its controls'
    ) AS asserts,
    'held-out ' || metric_words(metric) AS quantity, value, 1 AS aim, value - depth * 1e-9 AS merit, k AS turn,
    groups, controls, count(*) OVER (PARTITION BY corpus, model, label, pool, method, test_corpus, k ISNULL) AS choices
FROM probes
JOIN (SELECT run, nullif((spec -> 'classes')::VARCHAR[], []) AS classes FROM stored.manifests WHERE kind = 'labels') USING (run)
WHERE metric NOT IN ('recall_at_fpr', 'false_alarms')
UNION ALL BY NAME
SELECT
    'Can a probe flag a label with few false alarms?' AS question, 'alarm_rates' AS chart, corpus, model, run,
    json_array(label, pool, method, test_corpus)::VARCHAR AS claim, 'label:' || label || '@' || site_name(site, depth) AS subject,
    concat(
        probe_words(method, pool), ' at ', site_words(site, depth), pool_words(pool), ' flags the label ', label,
        ' in the corpus “' || test_corpus || '”', ' better than its controls when it is set for ', format('{:g}', 100 * fpr),
        '% false alarms', format(', of which it then has {:.1f}%', 100 * alarms)
    ) AS asserts,
    'recall' AS quantity, value, 1 AS aim, coalesce(value - alarms, -1) - depth * 1e-9 AS merit, groups,
    list_append(controls, unpaired_control('its false alarms', value, low, high, alarms, alarms_low, alarms_high)) AS controls,
    count(*) OVER (PARTITION BY corpus, model, label, pool, method, test_corpus) AS choices,
    if(negatives < ln(0.025) / ln(1 - fpr), format('negatives ({:,} of the {:,} needed)', negatives, ceil(ln(0.025) / ln(1 - fpr))::BIGINT), NULL) AS needs
FROM (FROM probes WHERE metric = 'recall_at_fpr')
JOIN (SELECT run, value AS alarms, low AS alarms_low, high AS alarms_high FROM probes WHERE metric = 'false_alarms') USING (run)
