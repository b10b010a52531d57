-- One depth and norm that `steering` tried, on the training prompts.
-- Key: corpus, model, direction, metric, depth, norm
-- direction, metric, max_kl: As in steering_runs.
-- signal: The name of the direction at this depth.
-- norm, share: The added vector's length, and that as a share of the depth's median norm.
-- change: The mean change in the metric. The largest is too high for new prompts: see steering_choice.
-- kl: The mean KL divergence of the predictions on the neutral text, in nats.
-- within, chosen: Whether that is within max_kl, and whether this is the choice.
-- n: The training prompts.
SELECT
    run, r.corpus, r.model, direction, metric, t.signal, t.depth, t.norm, t.norm / median_norm AS share,
    change, t.kl, max_kl, t.kl <= max_kl AS within,
    coalesce(t.depth = r.depth AND t.norm = r.norm, false) AS chosen, n
FROM steering_runs r JOIN stored.steering_trials t USING (run)
