-- What else is known of each bigram. A fact is a sentence, and then any tokens that it lists.
WITH facts AS (
    SELECT corpus, model, a, b, -1 AS turn, ['It makes these tokens likelier:'] || list(c_text ORDER BY rank)[:8] AS fact
    FROM consequents GROUP BY ALL
    UNION ALL
    SELECT corpus, model, a, b, depth, [format(
        'At depth {}, its pair code has a norm of {:.2f}, and is {}distinct.', depth, norm, if(is_distinct, '', 'not ')
    )]
    FROM pair_codes WHERE control = 'none' AND attested
)
SELECT corpus, model, format('bigram:{},{}', a, b) AS feature, list(fact ORDER BY turn) AS facts
FROM facts GROUP BY ALL
