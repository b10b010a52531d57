-- One claim that the store can make, with its verdict. One rule decides them all.
-- Key: question, run, subject, quantity
-- question: What was asked.
-- subject: The label, part, edit or subspace, by its name, with its place.
-- quantity, value: What was measured, in words, and its size.
-- control, control_value: The strongest control, and its size. If the claim beats that one but fails
--   against another, it is that other. Both are null if no control was run.
-- lead, low, high: The value less the control's, with a 95% interval that allows for every choice
--   made on the way, such as the best depth or the strongest of --each.
-- groups: The independent groups of texts, or the features, that the interval is over.
-- verdict: shown; not shown; or too few, if it is not shown and there are under 10 groups, under 3
--   random controls, or no control at all.
-- sentence: The verdict, the claim in plain words, and the value beside its control.
-- chart: The chart that draws its subject.
-- rank: Its place among the findings of its question, corpus and model. Those shown come first.
SELECT
    * EXCLUDE (turn, merit),
    row_number() OVER (
        PARTITION BY question, corpus, model ORDER BY verdict <> 'shown', turn, merit DESC, subject, quantity, run
    ) AS rank
FROM (
    WITH asked AS (FROM stored.claims WHERE run IN (SELECT run FROM stored.manifests WHERE NOT supporting))
    FROM verdicts('asked')
)
ORDER BY corpus, model, question, rank
