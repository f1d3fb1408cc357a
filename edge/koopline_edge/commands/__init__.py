"""The commands of `koopline-edge`. Each imports what it needs when run, so that `--help` is quick."""
