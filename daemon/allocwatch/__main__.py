from allocwatch.cli.main import main

main()
