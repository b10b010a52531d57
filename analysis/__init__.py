"""Experiments: they read views and vectors, compute, and write result tables."""
