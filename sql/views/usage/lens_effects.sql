-- One feature's three trajectories at one depth (figure 4.7), and its effect ratio (4.4.1).
-- At the last depth they are the model's real output; elsewhere, the tuned lens's reading.
-- Key: corpus, model, site, negatives, targets, level, feature, read_depth
-- target_text: The token that is watched.
-- positive, negative, intervened: Its mean log-probability after the test positives, after the
--   2-negatives, and after the 2-negatives with the feature's component set.
-- delta_positive, delta_intervened: The first and the third of those, less the second.
-- ratio: delta_intervened / delta_positive. It is unstable where delta_positive is near 0.
-- output_ratio: The ratio at the model's real output.
-- lens_kl: The lens's held-out KL at this depth: how far to trust the reading.
WITH latest AS (
    SELECT u.*, m.spec ->> 'level' AS level, m.inputs ->> 'lens' AS lens
    FROM stored.usage_features u JOIN stored.manifests m USING (run)
    WHERE experiment = 'lens'
    QUALIFY is_latest(u.precedence, u.corpus, u.model, site, negatives, targets, level, feature)
),
means AS (
    SELECT
        run, feature, read_depth,
        avg(logprob) FILTER (condition = 'positive') AS positive,
        avg(logprob) FILTER (condition = '2-negative') AS negative,
        avg(logprob) FILTER (condition = 'intervened') AS intervened
    FROM stored.trajectories GROUP BY ALL
),
ratios AS (
    SELECT
        *,
        positive - negative AS delta_positive,
        intervened - negative AS delta_intervened,
        if(abs(delta_positive) > 1e-5, delta_intervened / delta_positive, NULL) AS ratio
    FROM means
)
SELECT
    l.run, l.corpus, l.model, site, l.depth, negatives, targets, level, l.feature, l.text,
    t.text AS target_text, r.* EXCLUDE (run, feature),
    arg_max_null(ratio, read_depth) OVER (PARTITION BY l.run, l.feature) AS output_ratio,
    coalesce(q.tuned_kl, 0) AS lens_kl
FROM latest l
JOIN ratios r ON r.run = l.run AND r.feature = l.feature
JOIN tokens t ON t.corpus = l.corpus AND t.token = target
LEFT JOIN stored.lens_scores q ON q.run = l.lens AND q.depth = read_depth
