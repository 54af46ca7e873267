"""Kernels and the library's operations in JAX's programs, as calls through XLA's foreign function interface."""

from .library import count_operation, repeat_operation, trace_operation
from .op import JaxOp, jax_op

__all__ = ["JaxOp", "count_operation", "jax_op", "repeat_operation", "trace_operation"]
