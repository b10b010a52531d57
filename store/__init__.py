"""The folder on disk: runs, Parquet tables, Lance vectors and the DuckDB connection."""
