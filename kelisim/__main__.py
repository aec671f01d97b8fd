from kelisim.cli.main import main

main()
