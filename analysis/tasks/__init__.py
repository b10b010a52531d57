"""The documents that an experiment measures: their answers, their groups, and their passages."""
