from extender.cli.main import main

main()
