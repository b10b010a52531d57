-- What n-grams predict of each signal, and what its ablation costs.
FROM (
SELECT corpus, model, signal, 'R² from n-grams' AS place, explained_by AS what, r2 AS value, low, high,
    list_position(['token', 'additive', 'bigram', 'trigram'], explained_by) AS turn
FROM signal_ngrams
UNION ALL
SELECT corpus, model, signal, 'Change in loss (nats), set to ' || setting, unnest(['the edit', 'a random edit']),
    unnest([change, random_change]), unnest([low, NULL]), unnest([high, NULL]), unnest([5, 6])
FROM ablation_summary WHERE subset = 'all'
)
ORDER BY turn > 4, place, turn
