-- KL(p(c | a, b) || p(c | b)) of the wanted bigrams, from the counts. Every trigram (a, b, c)
-- holds the bigram (b, c), so the divergence is finite.
WITH after_both AS (
    SELECT a, b, c, count / sum(count) OVER (PARTITION BY a, b) AS p
    FROM stored.trigram_counts SEMI JOIN wanted USING (a, b)
),
after_second AS (
    SELECT a AS b, b AS c, count / sum(count) OVER (PARTITION BY a) AS q
    FROM stored.bigram_counts WHERE a IN (SELECT b FROM wanted)
),
divergences AS (
    SELECT a, b, greatest(0, sum(p * ln(p / q))) AS unweighted
    FROM after_both JOIN after_second USING (b, c) GROUP BY ALL
)
SELECT 'empirical' AS method, a, b, unweighted FROM wanted LEFT JOIN divergences USING (a, b)
