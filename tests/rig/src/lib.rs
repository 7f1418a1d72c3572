//! Processes, network namespaces and a real control plane for tests and benchmarks.
