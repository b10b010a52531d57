-- One finished run, whether or not the other views show it.
-- Key: run
-- run: The hash of the run's kind, version, spec and inputs.
-- kind: The job, such as ingest, sample, capture or probe.
-- spec: Its settings, as JSON.
-- inputs: The runs that it read, by role, as JSON.
-- facts: What it found, such as sizes and its time in seconds, as JSON.
-- bytes: Its size on disk.
-- created_at: When it finished, in UTC.
-- chosen_at: When a command last made it the latest.
-- settings: A hash that two runs share if they differ at most in their features, or in the
--   norms of an addition.
-- shown: False once its corpus, model or feature name has come to mean something else, or once
--   it is outdated and has been computed again.
-- version: That of its kind when it was made.
-- outdated, correction: Whether a later release corrected it or a run that it stands on, and
--   what was wrong. Repeat its command.
-- supporting: True if it was only made on the way to another result.
-- precedence: Where runs overlap, the views show the highest. It goes by chosen_at, with
--   supporting runs below all others.
-- command: The line that last asked for it, also if that was in Python. Null for what `store.put`
--   kept, and for a run of an earlier release until its command is repeated.
SELECT
    run, kind, corpus, model, spec, inputs, facts, bytes, created_at, chosen_at, settings, shown,
    version, correction IS NOT NULL AS outdated, correction, supporting, precedence, bos, dtype, command
FROM stored.manifests
