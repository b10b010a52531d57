-- One feature's latest turn in a usage experiment, with the reason if it was left out.
-- Key: experiment, corpus, model, site, negatives, targets, feature
-- experiment: Its name, such as addition.
-- target, target_text: The token that was watched.
-- reason: Why it was left out; null if it took part.
WITH latest AS (
    FROM stored.usage_features
    QUALIFY is_latest(precedence, experiment, corpus, model, site, negatives, targets, feature)
)
SELECT
    run, experiment, u.corpus, model, site, depth, negatives, targets, feature, a, b, u.text,
    target, t.text AS target_text, reason,
    count(DISTINCT settings) OVER (
        PARTITION BY experiment, u.corpus, model, site, negatives, targets
    ) > 1 AS mixed
FROM latest u
JOIN (SELECT run, settings FROM runs) USING (run)
LEFT JOIN tokens t ON t.corpus = u.corpus AND t.token = target
