"""Experiments: they read views and vectors, compute, and write result tables."""

from pkgutil import extend_path

__path__ = extend_path(__path__, __name__)  # a user's own folder of this name stays importable
