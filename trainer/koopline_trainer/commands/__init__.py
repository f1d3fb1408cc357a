"""The commands of `koopline`. Each imports what it needs when run, so that `--help` is quick."""
