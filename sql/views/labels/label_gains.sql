-- How far a label's probe is ahead of its strongest control.
-- Key: corpus, model, label, site, pool, method, k, test_corpus, seed, metric
-- metric: As in label_scores.
-- control: The control with the highest score.
-- value, control_value: The probe's score, and that control's.
-- difference, low, high: The one less the other, with a 95% interval that is paired by document.
-- chosen_low, chosen_high: That interval, widened so that it holds for whichever of the label's sites
--   you choose after seeing them, such as the best.
-- n, groups: As in label_scores.
WITH gains AS (
SELECT
    run, corpus, model, label, site, depth, pool, method, k, seed, test_corpus, metric, control,
    value + difference AS value, value AS control_value, difference,
    difference_low AS low, difference_high AS high, n, groups
FROM label_scores WHERE difference NOTNULL
QUALIFY 1 = row_number() OVER (
    PARTITION BY corpus, model, label, site, pool, method, k, test_corpus, seed, metric
    ORDER BY difference, control
)
)
SELECT
    * EXCLUDE (widening), difference - widening * (difference - low) AS chosen_low,
    difference + widening * (high - difference) AS chosen_high
FROM (
    SELECT *, widening_for(
        count(*) OVER (PARTITION BY corpus, model, label, pool, method, test_corpus, seed, metric, k ISNULL),
        groups - 1
    ) AS widening
    FROM gains
)
