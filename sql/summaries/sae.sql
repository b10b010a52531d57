SELECT dictionary, site, latents, sparsity, annealed, seed, l0, variance_explained, loss_recovered, dead
FROM dictionaries ORDER BY sparsity, annealed, seed
