from analysis.console import main
from analysis.usage.cli import app

main(app)
