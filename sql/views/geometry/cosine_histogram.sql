-- One bin of the cosines of all pairs of directions (figure 3.2).
-- Key: corpus, model, site, context, negatives, cosine
-- cosine: The bin's lower edge. It is 0.01 wide.
-- pairs: The pairs in it.
-- sharing_a_token: Those that are bigrams with the same first or the same second token.
-- embedding_similar: Those that share one, and whose other tokens are near in embedding: one is
--   among the other's k nearest (3.2.4).
-- random_pairs: The pairs in it among as many random directions.
SELECT
    run, g.corpus, g.model, site, depth, context, negatives,
    cosine, pairs, sharing_a_token, embedding_similar, random_pairs
FROM geometry_runs g JOIN stored.cosine_counts USING (run)
