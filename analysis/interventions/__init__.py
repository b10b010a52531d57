"""Edits, metrics and controls, as values that every causal experiment is made of."""
