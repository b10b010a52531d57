SELECT regexp_extract(model, '[0-9]+m') AS Model, if(control = 'none', codes, codes || ', random weights') AS "Set",
    directions AS Directions, round(effective_rank)::INTEGER AS "Effective rank",
    rms_cosine AS "RMS cosine", dimensionality AS "Median dimensionality"
FROM pair_superposition WHERE depth = 2 AND (control = 'none' OR codes = 'attested') ORDER BY 2
