SELECT depth, edit, bigrams, windows, change, low, high FROM pair_usage
ORDER BY list_position(['own', 'random', 'other', 'own less random', 'own less other'], edit)
