"""The data of the report's explorer: a collection of entries for each kind of feature."""
