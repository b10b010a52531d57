-- One LEACE eraser (4.1.1): x becomes x - proj_left * ((x - bias) . proj_right).
-- Key: corpus, model, site, feature
-- rows: The training rows that it was fitted on.
-- mean_gap: The share of the distance between their class means that it leaves.
-- proj_left, proj_right, bias: Its three vectors. For a label of k > 2 classes, the first two are
--   matrices [width, k - 1] and [k - 1, width], row by row.
SELECT
    run, u.corpus, u.model, site, depth, feature, a, b, text,
    rows, mean_gap, proj_left, proj_right, bias
FROM usage_features u JOIN stored.erasers USING (run, feature)
