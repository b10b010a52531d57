"""Pairs: the part of the residual that belongs to a bigram, and to neither of its tokens."""
