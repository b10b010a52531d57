-- The mean F1 at natural frequency of the supported features at one site, or of a control's.
-- Key: corpus, model, kind, site, context, negatives, control
-- kind: bigram, trigram, sql, labels or board.
-- f1, low, high: The mean, with a 95% interval over the features that allows for shared tokens.
WITH scored AS (
    SELECT
        struct_pack(corpus, model, kind, site, depth, context, negatives, control) AS study,
        f1 AS x, [a, b] AS clusters, mixed
    FROM controlled_scores WHERE eval_set = 'natural' AND supported
),
means AS (
    SELECT unnest(study), count(*) AS n, avg(x) AS f1, bool_or(mixed) AS mixed FROM scored GROUP BY study
)
SELECT means.*, if(low < 0, 0, low) AS low, if(high > 1, 1, high) AS high
FROM means LEFT JOIN mean_interval_by('scored') USING (corpus, model, kind, site, context, negatives, control)
