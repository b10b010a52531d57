"""Altair charts of views, their export, and the report."""
