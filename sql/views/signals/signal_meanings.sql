-- One run's use of a signal's name. A refitted probe or a rewritten file gives the name a new
-- meaning, and the views of traces, explanations and ablations show only the latest meaning.
-- Key: run, signal
-- is_current: Whether the name still means what it meant in this run.
WITH named AS (
    SELECT run, corpus, model, precedence, unnest(map_entries((spec -> 'signals')::MAP(VARCHAR, VARCHAR))) AS entry
    FROM stored.manifests WHERE kind IN ('trace', 'explain', 'ablation', 'diff') AND shown
)
SELECT
    run, corpus, model, entry.key AS signal,
    entry.value = arg_max(entry.value, precedence) OVER (PARTITION BY corpus, model, entry.key) AS is_current
FROM named
