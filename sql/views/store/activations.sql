-- One stored activation of real text. Its vector is in LanceDB: see `Store.vectors`.
-- Key: corpus, model, sequence, position, site, start
-- start: The first position that the model read: 0, or the start of a 22-token window.
-- row: Its offset in the run's Lance table.
SELECT
    c.run, c.corpus, c.model, sequence, position, site, depth, start, split, row,
    bos, dtype
FROM stored.captured_sites c
JOIN stored.manifests m ON m.run = c.run
JOIN stored.rows r ON r.run = c.sample
WHERE swap_token IS NULL AND (m.spec ->> 'random_seed') IS NULL
QUALIFY is_latest(c.precedence, c.corpus, c.model, sequence, position, site, start)
