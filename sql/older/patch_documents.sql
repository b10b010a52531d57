SELECT
    * EXCLUDE (effect, spec), component AS condition, 'none' AS control, 0 AS draw,
    coalesce(spec ->> 'metric', 'margin') AS metric, effect AS change
FROM stored.patch_documents JOIN (SELECT run, spec FROM stored.manifests) USING (run)
