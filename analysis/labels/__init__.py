"""Can a label of the user's be read out of the model? Cross-validated probes with controls."""
