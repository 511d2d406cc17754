from nngate.cli import main

main()
