-- A well-mixed function of 32 bits. Unlike hash(), it is the same in every DuckDB version.
CREATE MACRO mix_round(x) AS xor(x, x >> 16) * 73244475 & 4294967295;
CREATE MACRO mix(x) AS mix_round(mix_round(mix_round(x::UBIGINT & 4294967295)));

-- The text of a token, and the token of a text. Name the corpus if tokenizers differ.
CREATE MACRO token_text(id, in_corpus := NULL) AS (
    SELECT CASE WHEN count(DISTINCT t.text) > 1
        THEN error('the corpora have different tokenizers: name one') ELSE min(t.text) END
    FROM tokens t WHERE t.token = id AND t.corpus = coalesce(in_corpus, t.corpus)
);
CREATE MACRO token_id(piece, in_corpus := NULL) AS (
    SELECT CASE WHEN count(DISTINCT t.token) > 1
        THEN error('the corpora have different tokenizers: name one') ELSE min(t.token) END
    FROM tokens t WHERE t.text = piece AND t.corpus = coalesce(in_corpus, t.corpus)
);

-- The cosine of two vectors.
CREATE MACRO cosine(u, v) AS list_cosine_similarity(u::DOUBLE[], v::DOUBLE[]);

-- Spearman's correlation of two lists of equal length, with ties at their mean rank.
CREATE MACRO spearman_of(xs, ys) AS (
    SELECT nullif(corr(x_rank, y_rank), 'nan') FROM (
        SELECT
            rank() OVER (ORDER BY pair_x) - rank() OVER (ORDER BY pair_x DESC) AS x_rank,
            rank() OVER (ORDER BY pair_y) - rank() OVER (ORDER BY pair_y DESC) AS y_rank
        FROM (SELECT unnest(xs) AS pair_x, unnest(ys) AS pair_y)
    )
);

-- The two-sided p-value of a correlation r among n pairs, by Student's t. With r = cos(angle),
-- the null density is proportional to sin(angle) ^ (n - 3), integrated here by midpoints.
CREATE MACRO correlation_p(r, n) AS CASE WHEN n > 2 AND r IS NOT NULL THEN least(1,
    2 * exp(lgamma((n - 1) / 2) - lgamma(n / 2 - 1) - lgamma(0.5))
    * acos(least(1, abs(r))) / 20000
    * list_sum(list_transform(
        range(20000), lambda i: sin((i + 0.5) / 20000 * acos(least(1, abs(r)))) ** (n - 3)
    ))
) END;

-- A 95% interval [low, high] for the mean of a list, from 1,000 seeded resamples.
CREATE MACRO bootstrap_mean(xs) AS (
    SELECT CASE WHEN len(xs) > 1 THEN quantile_cont(resampled_mean, [0.025, 0.975]) END FROM (
        SELECT avg(sorted[1 + mix(mix(resample + 1) + pick)::BIGINT % len(sorted)]) AS resampled_mean
        FROM (SELECT list_sort(xs) AS sorted, unnest(range(len(xs))) AS pick), range(1000) r(resample)
        GROUP BY resample
    )
);
