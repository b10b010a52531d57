"""Mean activations, and what sets one model apart from another."""
