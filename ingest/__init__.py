"""Read data and models into the store: text, games, features and activations."""
