SELECT
    count(*) AS bigrams,
    (SELECT count(DISTINCT (a, b)) FROM consequents) AS with_a_consequent,
    median(unweighted) AS median_unweighted,
    arg_max(a_text || b_text, weighted) AS top_weighted_text,
    (SELECT spearman FROM advantage_agreement WHERE measure = 'unweighted') AS spearman_with_counts
FROM bigram_advantage WHERE method = 'model'
