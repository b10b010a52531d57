-- Natural-frequency scores of supported features, by how often they occur (3.2.3).
-- Key: corpus, model, kind, site, context, negatives, count_from
-- kind: bigram, trigram, sql or labels.
-- count_from: The features occur at least this often, and less than twice as often.
-- features: How many there are.
-- f1_q1, f1_median, f1_q3: The quartiles of their F1.
-- auc_pr_median: The median of their AUC-PR.
-- spearman, p_value, n: The correlation of F1 with count, over the features of all counts.
WITH scored AS (FROM probe_scores WHERE eval_set = 'natural' AND supported),
paired AS (
    SELECT
        struct_pack(corpus, model, kind, site, context, negatives) AS study,
        count AS x, f1 AS y, [a, b] AS clusters
    FROM scored
),
binned AS (
    SELECT
        corpus, model, kind, site, depth, context, negatives,
        (2 ** floor(log2(count)))::BIGINT AS count_from,
        count(*) AS features,
        quantile_cont(f1, 0.25) AS f1_q1,
        median(f1) AS f1_median,
        quantile_cont(f1, 0.75) AS f1_q3,
        median(auc_pr) AS auc_pr_median,
        mixed
    FROM scored GROUP BY ALL
)
SELECT binned.*, spearman, p_value, n
FROM binned
JOIN spearman_by('paired') USING (corpus, model, kind, site, context, negatives)
