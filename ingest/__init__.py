"""The world into the store: sources, tokens, n-grams, the model and its activations."""
