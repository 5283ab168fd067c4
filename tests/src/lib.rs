//! End-to-end tests and benchmarks, and their harness.
