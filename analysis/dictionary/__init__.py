"""Sparse autoencoders, judged against known features."""
