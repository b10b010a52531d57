"""One file for each family of models that needs more than the defaults of `Family`."""
