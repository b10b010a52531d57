from analysis.experiment.console import main

main()
