SELECT dictionary, site, latents, sparsity, annealed, seed, l0, variance_explained, loss_recovered, dead, run
FROM dictionaries ORDER BY depth, sparsity, annealed, seed
