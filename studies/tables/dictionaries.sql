SELECT
    if(kind = 'sae', format('SAE, k = {:.0f}', sparsity), kind) AS Dictionary,
    coverage AS Coverage, reconstruction AS Reconstruction
FROM dictionary_scores WHERE variant = 'held-out' ORDER BY kind <> 'sae', sparsity, kind
