"""`python -m analysis.usage` is `residb usage`."""

import sys

from analysis.experiment.console import main

main(["usage", *sys.argv[1:]])
