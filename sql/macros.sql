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
