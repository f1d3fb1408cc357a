"""What `koopline-edge check` tests. Each finding that is not in order says how to mend it."""
