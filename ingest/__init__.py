"""Read data and models into the store: text, games, features and activations."""

from pkgutil import extend_path

__path__ = extend_path(__path__, __name__)  # a user's own folder of this name stays importable
