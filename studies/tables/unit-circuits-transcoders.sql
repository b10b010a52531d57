SELECT
    depth AS "Block", variance_explained AS "Variance explained", loss_recovered AS "Loss recovered", dead AS "Dead latents",
    (SELECT rank FROM circuit_parts WHERE component = 'error:' || dictionary) AS "Rank of its error"
FROM dictionaries WHERE writes <> site ORDER BY depth
