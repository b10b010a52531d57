SELECT rank AS "Rank", '`' || text || '`' AS "Token", shift AS "Mean rise", top_share AS "Among the top 100", random_shift AS "Random changes"
FROM token_shifts WHERE rank <= 6 ORDER BY rank
