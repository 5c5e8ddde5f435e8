"""What the tests and the benchmarks share: running services, simulated tables and the way to real data."""
