//! Cross-service tests, the test backend and the benchmarks.
