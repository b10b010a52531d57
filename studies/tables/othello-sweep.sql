SELECT
    architecture || if(annealed, ', p-annealed', '') AS SAE, sparsity::VARCHAR AS "λ",
    round(avg(l0))::INTEGER AS L0, avg(loss_recovered) AS "Loss recovered",
    format('{:.3f} ± {:.3f}', avg(coverage), stddev(coverage)) AS Coverage,
    format('{:.3f} ± {:.3f}', avg(reconstruction), stddev(reconstruction)) AS Reconstruction
FROM dictionary_scores JOIN (SELECT dictionary, loss_recovered FROM dictionaries) USING (dictionary)
WHERE kind = 'sae' AND variant = 'held-out'
GROUP BY architecture, annealed, sparsity ORDER BY architecture DESC, annealed, sparsity
