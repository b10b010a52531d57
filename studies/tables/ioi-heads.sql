SELECT
    row_number() OVER (ORDER BY abs(e.effect) DESC) AS Rank, component AS Head, e.share AS Share,
    format('{:.3f} to {:.3f}', e.share_low, e.share_high) AS "95% interval", d.effect AS "Direct effect",
    previous AS "Previous token", induction AS Induction
FROM patch_effects e JOIN patch_effects d USING (corpus, component) JOIN head_statistics USING (component)
WHERE e.method = 'exact' AND d.method = 'direct' ORDER BY Rank
