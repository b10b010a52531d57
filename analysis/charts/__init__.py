"""Altair charts of the views, and their export."""
