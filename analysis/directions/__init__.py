"""Fit, store and find the directions that the questions above this floor share."""
