"""The rows that have a label: its classes, their groups, and their folds."""
