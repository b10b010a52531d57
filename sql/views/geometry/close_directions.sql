-- One of the 1,000 pairs of directions with the highest cosines.
-- Key: corpus, model, site, context, negatives, feature, other
-- other: The second feature.
-- text, other_text: Their texts.
-- cosine: The cosine of their directions.
-- embedding_similar: As in cosine_histogram.
SELECT
    run, g.corpus, g.model, site, depth, context, negatives,
    p.feature, other, coalesce(f.text, p.feature) AS text, coalesce(o.text, other) AS other_text,
    cosine, embedding_similar
FROM geometry_runs g
JOIN stored.close_pairs p USING (run)
LEFT JOIN named_directions f ON f.corpus = g.corpus AND f.feature = p.feature
LEFT JOIN named_directions o ON o.corpus = g.corpus AND o.feature = p.other
