-- How one probe's fit went.
-- Key: corpus, model, feature, site, context, negatives, control
-- train_positives, train_negatives: Its training rows, without the mined ones.
-- mined: The hard negatives that mining added.
-- iterations, converged: The solver's steps, and whether they stayed below the limit of 300.
-- loss: Summed log loss plus half the squared norm of the weights.
SELECT
    run, p.corpus, p.model, feature, a, b, site, depth, context, p.negatives, control,
    f.positives AS train_positives, f.negatives AS train_negatives, mined,
    iterations, converged, loss
FROM probe_attempts p JOIN stored.fits f USING (run, feature)
