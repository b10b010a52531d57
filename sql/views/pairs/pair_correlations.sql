-- The rank correlation of the bigrams' codes with their frequency or advantage.
-- Key: corpus, model, site, control, measure, against, among
-- measure: norm; cost, of removing the code; or excess cost, which is that less a random vector's.
-- codes: The run of the codes. The costs are those of the latest `usage pairs`, which may have others.
-- against: count, or the unweighted advantage.
-- among: all bigrams; or same first token, where each rank is taken less the mean rank of the bigrams
--   with the same first token, if there are 3 or more.
WITH costs AS (
    SELECT
        corpus, model, site, depth, 'none' AS control, codes, a, b, count, advantage,
        max(change) FILTER (edit = 'own') AS cost,
        cost - max(change) FILTER (edit = 'random') AS "excess cost"
    FROM pair_effects GROUP BY corpus, model, site, depth, codes, a, b, count, advantage
),
measures AS (
    SELECT corpus, model, site, depth, control, run AS codes, a, b, count, advantage,
        'norm' AS measure, norm AS x
    FROM pair_codes WHERE attested AND norm > 0
    UNION ALL BY NAME FROM (UNPIVOT costs ON cost, "excess cost" INTO NAME measure VALUE x)
),
ranked AS (
    SELECT
        struct_pack(corpus, model, site, depth, control, codes, measure, against) AS study, a, b,
        rank() OVER (PARTITION BY study ORDER BY x) - rank() OVER (PARTITION BY study ORDER BY x DESC) AS x_rank,
        rank() OVER (PARTITION BY study ORDER BY y) - rank() OVER (PARTITION BY study ORDER BY y DESC) AS y_rank
    FROM (
        SELECT *, if(against = 'count', count, advantage) AS y
        FROM measures, unnest(['count', 'advantage']) t(against)
    )
),
paired AS (
    SELECT struct_insert(study, among := 'all bigrams') AS study, x_rank AS x, y_rank AS y, [a, b] AS clusters
    FROM ranked
    UNION ALL
    SELECT
        struct_insert(study, among := 'same first token'), x_rank - avg(x_rank) OVER same_first,
        y_rank - avg(y_rank) OVER same_first, [a, b]
    FROM ranked WINDOW same_first AS (PARTITION BY study, a) QUALIFY count(*) OVER same_first >= 3
)
FROM spearman_by('paired')
