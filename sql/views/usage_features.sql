-- One feature's latest turn in a usage experiment, with the reason if it was left out.
-- Key: experiment, corpus, model, site, negatives, targets, feature
-- experiment: Its name, such as addition.
-- target, target_text: The token that was watched.
-- reason: Why it was left out; null if it took part.
SELECT
    run, experiment, u.corpus, model, site, depth, negatives, targets, feature, a, b, u.text,
    target, t.text AS target_text, reason
FROM stored.usage_features u
LEFT JOIN tokens t ON t.corpus = u.corpus AND t.token = target
QUALIFY chosen_at = max(chosen_at) OVER (
    PARTITION BY experiment, u.corpus, model, site, negatives, targets, feature
)
