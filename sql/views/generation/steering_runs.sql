-- The latest `steering` of one direction by one metric, with what it chose.
-- Key: corpus, model, direction, metric
-- direction, metric, max_kl, instruction: As they were asked for. The last is --versus-prompt.
-- aim: 1 if the metric is to rise, and -1 if it is to fall.
-- signal, depth, norm: The choice. They are null if nothing keeps within max_kl.
-- kl: The choice's KL divergence on other neutral texts than those that it was chosen on.
-- depths: The number of depths at which some norm keeps within max_kl.
SELECT
    run, c.corpus, c.model, spec ->> 'direction' AS direction, spec ->> 'metric' AS metric,
    (spec ->> 'max_kl')::DOUBLE AS max_kl, spec ->> 'versus_prompt' AS instruction, aim, signal, depth,
    norm, kl, depths
FROM stored.steering_choices c JOIN (SELECT run, spec FROM runs) USING (run)
QUALIFY is_latest(precedence, c.corpus, c.model, direction, metric)
