"""Features: the sets of positions at which something is true."""
