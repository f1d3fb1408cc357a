from koopline_trainer.cli import main

main()
