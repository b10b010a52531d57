"""Measure and store the code that a pair of tokens has beyond those of its two tokens."""
