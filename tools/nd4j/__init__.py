"""Real ND4J, for the conformance tests and the benchmarks."""
