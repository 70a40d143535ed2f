from pgsieve.cli import main

main()
