"""`python -m analysis.usage` is `residb usage`."""

import sys

from analysis.experiment.console import main

sys.argv.insert(1, "usage")
main()
