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

-- The text around a position, with its token in square brackets.
CREATE MACRO context(in_sequence, at_position, width := 8, in_corpus := NULL) AS (
    SELECT CASE WHEN count(DISTINCT _around.corpus) > 1
        THEN error('the store has several corpora: name one')
        ELSE string_agg(if(_place = at_position, '[' || _t.text || ']', _t.text), '' ORDER BY _place) END
    FROM (
        SELECT _s.corpus, unnest(_s.tokens) AS _token, unnest(range(len(_s.tokens))) AS _place,
            _s.sequence AS _sequence
        FROM sequences _s
    ) _around
    JOIN tokens _t ON _t.corpus = _around.corpus AND _t.token = _token
    WHERE _sequence = in_sequence AND abs(_place - at_position) <= width
        AND _around.corpus = coalesce(in_corpus, _around.corpus)
);

-- The cosine of two vectors.
CREATE MACRO cosine(u, v) AS list_cosine_similarity(u::DOUBLE[], v::DOUBLE[]);

-- The two-sided p-value of a correlation r among n pairs, by Student's t. With r = cos(angle),
-- the null density is proportional to sin(angle) ^ (n - 3), integrated here by midpoints.
CREATE MACRO correlation_p(r, n) AS CASE WHEN n > 2 AND r IS NOT NULL THEN least(1,
    2 * exp(lgamma((n - 1) / 2) - lgamma(n / 2 - 1) - lgamma(0.5))
    * acos(least(1, abs(r))) / 20000
    * list_sum(list_transform(
        range(20000), lambda i: sin((i + 0.5) / 20000 * acos(least(1, abs(r)))) ** (n - 3)
    ))
) END;

-- Spearman's correlation, with ties at their mean rank, for each study in a relation of
-- (study, x, y). `study` is a struct, and its fields become columns.
CREATE MACRO spearman_by(relation) AS TABLE
WITH mean_ranks AS (
    SELECT
        study,
        rank() OVER (PARTITION BY study ORDER BY x)
            - rank() OVER (PARTITION BY study ORDER BY x DESC) AS x_rank,
        rank() OVER (PARTITION BY study ORDER BY y)
            - rank() OVER (PARTITION BY study ORDER BY y DESC) AS y_rank
    FROM query_table(relation) WHERE x IS NOT NULL AND y IS NOT NULL
),
correlated AS (
    SELECT study, nullif(corr(x_rank, y_rank), 'nan') AS spearman, count(*) AS n
    FROM mean_ranks GROUP BY study
)
SELECT unnest(study), spearman, n, correlation_p(spearman, n) AS p_value FROM correlated;

-- A 95% interval for the mean of x, from 1,000 seeded resamples, for each study in a relation
-- of (study, x). A study of one row has none.
CREATE MACRO bootstrap_by(relation) AS TABLE
WITH numbered AS (
    SELECT
        study, x,
        dense_rank() OVER (ORDER BY study) AS study_number,
        row_number() OVER (PARTITION BY study ORDER BY x) - 1 AS place,
        count(*) OVER (PARTITION BY study) AS size
    FROM query_table(relation) WHERE x IS NOT NULL
),
picks AS (
    SELECT study_number, resample, mix(mix(resample + 1) + place)::BIGINT % size AS place
    FROM numbered, range(1000) r(resample) WHERE size > 1
),
means AS (
    SELECT study_number, avg(x) AS mean
    FROM picks JOIN numbered USING (study_number, place) GROUP BY study_number, resample
),
bounds AS (
    SELECT study_number, quantile_cont(mean, 0.025) AS low, quantile_cont(mean, 0.975) AS high
    FROM means GROUP BY study_number
)
SELECT unnest(study), low, high FROM bounds JOIN numbered USING (study_number) WHERE place = 0;
