"""How do features share space? Similarity, dimensionality, advantage and simulations."""
