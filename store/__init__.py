"""The folder on disk: runs, Parquet tables, Lance vectors and the DuckDB connection."""

from pkgutil import extend_path

__path__ = extend_path(__path__, __name__)  # a user's own folder of this name stays importable
