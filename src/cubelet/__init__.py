"""Write a GPU kernel once, in plain Python, and run it at the hardware's limit on a GPU or any CPU."""

import importlib
from typing import TYPE_CHECKING, Any

from .ir.source import CompileError
from .ir.types import (
    DType,
    bf16,
    f4e2m1,
    f6e2m3,
    f6e3m2,
    f8e4m3,
    f8e5m2,
    f8e8m0,
    f16,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    tf32,
    u8,
    u16,
    u32,
    u64,
)
from .ir.types import boolean as bool
from .jit.kernel import Kernel, kernel
from .jit.shapes import grid, over
from .jit.variant import Variant
from .jit.widths import widest
from .lang.control import assume, inline, prefetch, target, unreachable, unroll
from .lang.copies import (
    Barrier,
    TensorMap,
    barrier,
    commit_copies,
    copy_async,
    im2col_map,
    tensor_map,
    wait_copies,
    wait_stores,
)
from .lang.fragments import Fragment, group_mma, group_wait, load_matrices, mma, set_registers, store_matrices
from .lang.geometry import cross, dot, length, normalise, select
from .lang.layouts import Layout, Mma
from .lang.maths import (
    bitcast,
    clamp,
    count_ones,
    find_first_set,
    fma,
    leading_zeros,
    mul_hi,
    reverse_bits,
    rhypot,
    rsqrt,
    saturating_add,
    saturating_sub,
    trailing_zeros,
)
from .lang.memory import Const, Tensor, aligned, atomic, fence, local, read_only, shared, table
from .lang.positions import absolute, cluster, cube, index, indices, plane, unit
from .lang.vectors import Vector, VectorType, packed, vector
from .runtime.array import Array, empty, zeros
from .runtime.devices import devices, get_target, sync
from .runtime.foreign import asarray

if TYPE_CHECKING:
    from . import ops, tile, tuning
    from .tuning import autotune

__version__ = "0.2.0"


def __getattr__(name: str) -> Any:
    """These are imported on first use, so that other programs start sooner."""
    if name == "autotune":
        return importlib.import_module(".tuning", __name__).autotune
    if name not in ("ops", "tile", "tuning"):
        raise AttributeError(f"module 'cubelet' has no attribute {name!r}")
    return importlib.import_module(f".{name}", __name__)


__all__ = [
    "Array", "Barrier", "CompileError", "Const", "DType", "Fragment", "Kernel", "Layout", "Mma", "Tensor", "TensorMap",
    "Variant", "Vector", "VectorType", "absolute", "aligned", "asarray", "assume", "atomic", "autotune", "barrier",
    "bf16", "bitcast", "bool", "clamp", "cluster", "commit_copies", "copy_async", "count_ones", "cross", "cube",
    "devices", "dot", "empty", "f16", "f32", "f4e2m1", "f64", "f6e2m3", "f6e3m2", "f8e4m3", "f8e5m2", "f8e8m0", "fence",
    "find_first_set", "fma", "get_target", "grid", "group_mma", "group_wait", "i16", "i32", "i64", "i8", "im2col_map",
    "index", "indices", "inline", "kernel", "leading_zeros", "length", "load_matrices", "local", "mma", "mul_hi",
    "normalise", "ops", "over", "packed", "plane", "prefetch", "read_only", "reverse_bits", "rhypot", "rsqrt",
    "saturating_add", "saturating_sub", "select", "set_registers", "shared", "store_matrices", "sync", "table",
    "target", "tensor_map", "tf32", "tile", "trailing_zeros", "tuning", "u16", "u32", "u64", "u8", "unit",
    "unreachable", "unroll", "vector", "wait_copies", "wait_stores", "widest", "zeros",
]  # fmt: skip
