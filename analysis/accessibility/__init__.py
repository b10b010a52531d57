"""Can a feature be read out linearly? Probing sets, probes and their scores."""
