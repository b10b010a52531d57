-- One finished run, whether or not the other views show it.
-- Key: run
-- run: The hash of the run's kind, spec and inputs.
-- kind: The job, such as ingest, sample, capture or probe.
-- spec: Its settings, as JSON.
-- inputs: The runs that it read, by role, as JSON.
-- facts: What it found, such as sizes and its time in seconds, as JSON.
-- bytes: Its size on disk.
-- created_at: When it finished, in UTC.
-- chosen_at: When a command last made it the latest. Where runs overlap, the views go by this.
-- settings: A hash that two runs share if they differ at most in their features, or in the
--   norms of an addition.
-- shown: False once its corpus, model or feature name has come to mean something else.
SELECT run, kind, corpus, model, spec, inputs, facts, bytes, created_at, chosen_at, settings, shown
FROM stored.manifests
