from koopline_edge.cli import main

main()
