-- The negatives of the features that are no bigrams, among the positions of `pool` in one band of
-- turns. A negative's role is what it shares with a positive: both tokens (twin), the current one
-- (2-negative), the one before (1-negative), or none. Only the roles in `unfilled` are sought, and
-- by their tokens, so the work follows the rows that are wanted, not the size of the corpus.
WITH band AS MATERIALIZED (
    SELECT p.* FROM pool p JOIN quotas USING (split)
    WHERE turn > getvariable('band_from') * negatives AND turn <= getvariable('band_to') * negatives
),
firsts AS (SELECT DISTINCT slot, a FROM defined_pairs),
seconds AS (SELECT DISTINCT slot, b FROM defined_pairs),
sought AS (
    SELECT slot, role, band.*
    FROM unfilled JOIN defined_pairs USING (slot) JOIN band USING (split, a, b)
    ANTI JOIN positives USING (slot, sequence, position)
    WHERE role = 'twin'
    UNION ALL
    SELECT slot, role, band.*
    FROM unfilled JOIN seconds USING (slot) JOIN band USING (split, b)
    ANTI JOIN defined_pairs USING (slot, a, b)
    WHERE role = '2-negative'
    UNION ALL
    SELECT slot, role, band.*
    FROM unfilled JOIN firsts USING (slot) JOIN band USING (split, a)
    ANTI JOIN seconds USING (slot, b)
    WHERE role = '1-negative'
    UNION ALL
    SELECT slot, role, band.*
    FROM unfilled JOIN band USING (split)
    ANTI JOIN firsts USING (slot, a) ANTI JOIN seconds USING (slot, b)
    WHERE role = 'unrelated'
)
SELECT slot, role::ENUM('twin', '2-negative', '1-negative', 'unrelated') AS role, split, sequence, position, draw
FROM sought
