-- The two areas of the MIB benchmark (Mueller et al., 2025), by trapezoids over the share of the
-- parts. Each needs a run of `circuit` at the default sizes, and comes from the latest such run.
-- Key: corpus, model, level, metric, versus_model, method
-- level, method: As in circuit_runs.
-- cpr: The area under the faithfulness, with --ranking signed. Higher is better.
-- cmd: The area under |1 - faithfulness|, with the absolute ranking. Lower is better.
WITH latest AS (
    SELECT
        run, corpus, model, spec ->> 'level' AS level, spec ->> 'metric' AS metric,
        spec ->> 'method' AS method, spec ->> 'ranking' AS ranked_by, spec ->> '$.versus_model.name' AS versus_model
    FROM stored.manifests WHERE kind = 'circuit' AND shown AND (facts ->> 'has_usual_sizes')::BOOLEAN
    QUALIFY is_latest(precedence, corpus, model, level, metric, versus_model, method, ranked_by)
),
curves AS (
    SELECT
        run, size / max(size) OVER (PARTITION BY run) AS share,
        sum(alone - counterfactual) / nullif(sum(intact - counterfactual), 0) AS faithfulness
    FROM circuit_margins SEMI JOIN latest USING (run) WHERE control = 'none' GROUP BY run, size
),
trapezoids AS (
    SELECT
        *, if(ranked_by = 'signed', faithfulness, abs(1 - faithfulness)) AS height,
        (share - lag(share) OVER curve) * (height + lag(height) OVER curve) / 2 AS area
    FROM curves JOIN latest USING (run) WINDOW curve AS (PARTITION BY run ORDER BY share)
)
SELECT
    corpus, model, level, metric, method,
    sum(area) FILTER (ranked_by = 'signed') AS cpr, sum(area) FILTER (ranked_by = 'absolute') AS cmd, versus_model
FROM trapezoids GROUP BY ALL
