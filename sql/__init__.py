"""The stored tables, macros, views and heavy queries, as SQL files."""
