"""The benchmarks' kernels: one module for each device and tool."""
