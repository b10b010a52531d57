"""Does the model use a feature? Causal interventions."""
