-- One feature's latest turn at being probed, controls included, whether or not it had enough
-- rows. The other views of probes choose their run through this one.
-- Key: corpus, model, feature, site, context, negatives, control
-- sample: The run that chose the rows.
-- slot: The feature's number in that run.
-- kind: bigram, trigram, sql, labels or board.
-- count: The positions from 1 on at which it is present.
-- width: The site's dimension, d.
-- reason: Why no probe was fitted; null if one was.
WITH latest AS (
    SELECT
        s.run, s.corpus, s.model, feature, kind, a, b, text, count,
        site, depth, width, context, negatives, control, sample, slot, reason
    FROM stored.probe_settings s JOIN stored.features f ON f.run = s.sample
    QUALIFY is_latest(s.precedence, s.corpus, s.model, feature, site, context, negatives, control)
)
SELECT latest.*, min(settings) OVER study <> max(settings) OVER study AS mixed
FROM latest JOIN (SELECT run, settings FROM runs) USING (run)
WINDOW study AS (PARTITION BY corpus, model, kind, site, context, negatives, control)
