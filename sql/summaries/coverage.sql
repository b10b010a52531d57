SELECT dictionary, sparsity, annealed, seed, l0, variant, features, coverage, reconstruction, run
FROM dictionary_scores WHERE variant = getvariable('variant')
ORDER BY kind <> 'sae', kind, architecture, annealed, sparsity, seed
