-- One dictionary's latest scoring against a set of features. Those that were scored on another
-- sample than the latest are left out, so that all rows compare.
-- Key: corpus, model, site, feature_set, dictionary
-- kind: sae, or the baseline.
-- tokens: The positions that an SAE was trained on.
-- sample: The run that chose the positions.
-- board_f1: The mean F1 of a test position's linked features, at that position's best threshold.
WITH latest AS (
    FROM (SELECT * RENAME (trial AS comparison) FROM stored.coverage_settings)
    QUALIFY comparison = arg_max(comparison, precedence) OVER (PARTITION BY corpus, model, site, feature_set)
        AND is_latest(precedence, corpus, model, site, feature_set, comparison, dictionary)
)
SELECT
    s.run, s.corpus, s.model, s.site, s.depth, feature_set, s.dictionary, kind,
    architecture, latents, sparsity, annealed, seed, tokens, l0, legal_rate, sample, board_f1
FROM latest s
LEFT JOIN dictionaries d ON d.dictionary = s.sae
LEFT JOIN legal_moves m ON m.corpus = s.corpus AND m.model = s.model
