"""How experiments and other commands are declared, found, run and put on the command line."""
