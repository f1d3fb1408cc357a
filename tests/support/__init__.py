"""Real brokers, daemons and clients on loopback, for tests and benchmarks."""
