-- The `most` commonest bigrams of one run of `probes`, with what the report's explorer shows.
WITH chosen AS (
    SELECT slot, sample, feature, a, b, count FROM probe_attempts
    WHERE run = getvariable('probes') AND kind = 'bigram' AND reason IS NULL
    QUALIFY row_number() OVER (ORDER BY count DESC, a, b) <= getvariable('most')
),
scores AS (
    SELECT feature, f1, positives FROM probe_scores
    WHERE run = getvariable('probes') AND eval_set = 'natural'
),
following AS (
    SELECT a, b, list(c_text ORDER BY rank)[:10] AS consequents FROM consequents GROUP BY a, b
),
places AS (
    SELECT c.slot, p.turn, r.sequence, r.position
    FROM chosen c
    JOIN stored.probing_rows p ON p.run = c.sample AND p.slot = c.slot
    JOIN stored.rows r ON r.run = c.sample AND r.row = p.row
    WHERE p.role = 'positive' AND p.split = 'train' AND p.turn <= 3
),
examples AS (
    SELECT slot, list(struct_pack(
        before := tokens[greatest(1, position - 8):position - 1],
        own := tokens[position:position + 1],
        after := tokens[position + 2:position + 5]
    ) ORDER BY turn) AS examples
    FROM places JOIN sequences USING (sequence) GROUP BY slot
)
SELECT
    feature, a_text, b_text, c.count, rank, positives, round(f1, 4) AS f1,
    round(unweighted, 4) AS advantage, round(normalised, 4) AS dimensionality,
    if(unweighted IS NULL, NULL, coalesce(consequents, [])) AS consequents, examples
FROM chosen c
JOIN (SELECT a, b, a_text, b_text, rank FROM bigrams) USING (a, b)
LEFT JOIN scores USING (feature)
LEFT JOIN (SELECT a, b, unweighted FROM bigram_advantage WHERE method = 'model') USING (a, b)
LEFT JOIN (SELECT feature, normalised FROM dimensionality) USING (feature)
LEFT JOIN following USING (a, b)
LEFT JOIN examples USING (slot)
ORDER BY rank
