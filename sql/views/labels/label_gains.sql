-- How far a label's probe is ahead of its strongest control.
-- Key: corpus, model, label, site, pool, method, k, test_corpus, seed, metric
-- metric: As in label_scores.
-- control: The control with the highest score.
-- value, control_value: The probe's score, and that control's.
-- difference, low, high: The one less the other, with a 95% interval that is paired by document.
-- n: The rows that were scored.
SELECT
    run, corpus, model, label, site, depth, pool, method, k, seed, test_corpus, metric, control,
    value + difference AS value, value AS control_value, difference,
    difference_low AS low, difference_high AS high, n
FROM label_scores WHERE difference NOTNULL
QUALIFY 1 = row_number() OVER (
    PARTITION BY corpus, model, label, site, pool, method, k, test_corpus, seed, metric
    ORDER BY difference, control
)
