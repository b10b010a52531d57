SELECT if(dictionary IS NULL, 'neurons', 'latents') AS Units, depth AS Depth, $weights AS Weights,
    median(token) AS "Median R², token", median(bigram) AS "Median R², bigram",
    format('{:.0f}%', 100 * avg((token >= 0.8)::INTEGER)) AS "Token detectors",
    format('{:.0f}%', 100 * avg((token < 0.8 AND bigram >= 0.8)::INTEGER)) AS "Bigram detectors",
    format('{:.0f}%', 100 * avg((bigram >= 0.5)::INTEGER)) AS "Bigram R² ≥ 0.5"
FROM (PIVOT (SELECT signal, explained_by, r2 FROM signal_ngrams)
    ON explained_by IN ('token', 'bigram') USING any_value(r2))
JOIN unit_statistics USING (signal) GROUP BY 1, 2, 3
