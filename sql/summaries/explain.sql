SELECT signal, explained_by, r2, low, high, positions, documents FROM signal_ngrams
ORDER BY signal, list_position(['token', 'additive', 'bigram', 'trigram'], explained_by)
