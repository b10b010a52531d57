-- One SAE or transcoder, trained or imported, and how it does on test text of the corpus.
-- Key: dictionary
-- site, writes: The site that it reads, and the one that it predicts. They differ for a transcoder.
-- control: random-weights for a baseline on a model with random weights, and otherwise none.
-- source, made_for: Where an imported one came from, and the model that its files name.
-- tokens: The positions that it was trained on, repeats included.
-- positions: The test positions behind l0, dead and variance_explained.
-- outliers: The share of the test positions that were left out of every figure, since their norm is
--   over four times the median.
-- dead: The latents that fire at none of the positions.
-- variance_explained: 1 - its squared error / the squared distance from the mean.
-- loss, intact_loss, zero_loss: Next-token cross-entropy on 8,000 test positions, with its
--   output at the site that it writes, with no change, and with zeros there.
-- loss_recovered: (zero_loss - loss) / (zero_loss - intact_loss).
SELECT
    run, d.corpus, d.model, dictionary, site, depth,
    if((m.spec ->> 'random_seed') IS NULL, 'none', 'random-weights') AS control,
    architecture, latents, sparsity, annealed, seed, tokens, source, made_for,
    positions, l0, dead, variance_explained, loss, intact_loss, zero_loss,
    (zero_loss - loss) / nullif(zero_loss - intact_loss, 0) AS loss_recovered, outliers,
    coalesce(writes, site) AS writes
FROM stored.dictionaries d JOIN stored.manifests m USING (run)
