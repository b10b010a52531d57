"""One file for each way to fit a probe."""
