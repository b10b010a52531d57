-- One bin of the cosines of random vectors with a fixed one (figure B.1).
-- Key: d, cosine
-- d: The dimension.
-- cosine: The bin's lower edge. It is 0.01 wide.
-- share: The share of the vectors that fall in it.
SELECT run, d, cosine, vectors / sum(vectors) OVER (PARTITION BY run, d) AS share
FROM stored.random_cosines
QUALIFY is_latest(precedence)
