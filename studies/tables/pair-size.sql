SELECT regexp_extract(own.model, '[0-9]+m') AS Model, own.depth AS Depth,
    format('{:.2f}, {:.2f}, {:.2f}', second, first, context) AS "Token, token before, context",
    pair AS Pair, format('{:.4f}', random.pair_share) AS "Pair, random weights",
    format('{:.2f} ({:.2f} to {:.2f})', own.ratio, own.low, own.high) AS "Norm, real over unattested",
    format('{:.2f}', random.ratio) AS "The same, random weights",
    format('{:.2f}', own.reliability) AS Reliability
FROM pair_summary own JOIN pair_variance USING (run)
JOIN pair_summary random ON random.site = own.site AND random.control <> 'none'
WHERE own.control = 'none' ORDER BY 2
