-- The code of one pair: the part of the residual that neither token explains alone.
-- Key: corpus, model, site, control, a, b
-- feature: pair:A,B, its name in `directions`.
-- attested: Whether it occurs in the corpus.
-- beside: For a pair that was drawn because it never occurs, the bigram that it stands beside.
-- norm: The code's length.
-- reliability: The cosine of the codes from the two halves of the contexts. Null if the code is 0.
-- is_distinct: Whether its reliability is 0.8 or more, and it is longer than 95% of the drawn pairs'.
-- rank: The bigram's rank by count.
-- advantage: The bigram's unweighted advantage, from the trained model.
SELECT
    r.run, r.corpus, r.model, site, depth, control, c.feature, c.a, c.b, text, count > 0 AS attested,
    beside, norm, reliability, is_distinct, count, rank, unweighted AS advantage
FROM pair_runs r
JOIN stored.pair_codes c USING (run)
LEFT JOIN stored.advantages v ON (v.run, v.method, v.a, v.b) = (r.advantage, 'model', c.a, c.b)
