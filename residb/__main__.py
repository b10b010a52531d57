from residb.cli import main

main()
