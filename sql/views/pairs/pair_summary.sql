-- The codes of the bigrams at one depth, beside those of unattested pairs.
-- Key: corpus, model, site, control
-- bigrams: The attested pairs.
-- pair_share: The pair's share of the variance.
-- attested_norm, unattested_norm: The median norms.
-- ratio, low, high: The geometric mean of a bigram's norm over that of the pair beside it, with a
--   95% interval that allows for shared tokens.
-- reliability: The median among the bigrams.
-- distinct_codes: The bigrams whose code is reliable, and longer than 95% of the unattested ones.
-- d: The width of the residual stream.
WITH log_ratios AS (
    SELECT struct_pack(bigram.run) AS study, ln(bigram.norm / other.norm) AS x, [bigram.a, bigram.b] AS clusters
    FROM pair_codes bigram JOIN pair_codes other ON (other.run, other.beside) = (bigram.run, bigram.feature)
    WHERE bigram.attested AND bigram.norm > 0 AND other.norm > 0
),
medians AS (
    SELECT
        run, count(*) FILTER (attested) AS bigrams, median(norm) FILTER (attested) AS attested_norm,
        median(norm) FILTER (NOT attested) AS unattested_norm,
        median(reliability) FILTER (attested) AS reliability,
        count(*) FILTER (attested AND is_distinct) AS distinct_codes
    FROM pair_codes GROUP BY run
)
SELECT
    run, corpus, model, site, depth, control, bigrams, pair AS pair_share, attested_norm,
    unattested_norm, ratio, exp(i.low) AS low, exp(i.high) AS high, reliability, distinct_codes, d
FROM pair_runs
JOIN medians USING (run)
JOIN (SELECT run, pair FROM pair_variance) USING (run)
LEFT JOIN (SELECT study.run, exp(avg(x)) AS ratio FROM log_ratios GROUP BY ALL) USING (run)
LEFT JOIN mean_interval_by('log_ratios') i USING (run)
