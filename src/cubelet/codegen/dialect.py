"""What the C-family printer needs to know of a language, on one chip.

A spelling is a format string: `{0}` is an operand, `{T}` the result's type and `{U}` its unsigned twin. Lowering asks
which keys there are, and replaces what has none. C's operators, and conversions among integers, `f32` and `f64`, need
none. Nor do the narrow floats: without a type name they are unsigned integers.

    "erf f32", "count_ones u32", "add f16"    an operation, by its operands' type
    "fast exp f32"                            the same, preferred under `fast_math`
    "unfused mul f32"                         the same, for a polyfill's product, which may not be fused with a sum
    "cast f32 i32", "bitcast u32 f32"         from and to. A cast to an integer or a small float must saturate.
    "pair add f16", "pair cast f32 f8e4m3"    two at once. Narrow operands and the result are words, the first in the
                                              low bits; an `f32` operand is given as two. The single form must exist.
    "atomic add f32", "atomic add f32 global" takes a pointer, its `{space}`, `{scope}`, and `{order}` or else is fenced
    "atomic add f32 x4 global"                of neighbours in an aligned run, with no result
    "reduce add i32", "scan add f32"          takes the value and the mask of lanes
    "exchange xor", "exchange up", "exchange down", "sync_any", "estimate reciprocal", "estimate rsqrt"
    "rejoin"                                  where a plane runs in step: what no compiler copies into the `if` before
                                              it. It follows a check, and takes whether that passed.
    "sync cluster", "cluster", "remote"       the kernel's attribute for its clusters, and a pointer into another cube
    "sync arrival"                            a sync of the cluster that orders no memory, and so costs no fence
    "estimate quotient"                       of any two `f32`, within 2 ulp
    "check in place", "any active", "leave"   with groups or clusters: a fault with no call, which would slow `wgmma`,
                                              a vote of the lanes at hand, and a unit's last step after a fault
    "settle groups"                           a whole plane's wait for its `wgmma` before it leaves
    "elect"                                   takes the mask of lanes, and is true in the lowest
    "descriptor"                              the type of a parameter that is a tensor map
    "opaque"                                  an integer of up to 32 bits, such that the compiler forgets its origin
    "uniform"                                 an `int` that a plane's lanes share, such that the compiler knows it

Every dialect has "vote", "exchange index", "plane_sync", "sync", "fence", "assume", "check", "poll", "pack", "rolled",
"inline", the positions and scopes, and the atomics "load", "store" and "compare_exchange" on `u32`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..ir.nodes import Instruction
from ..ir.ops import ROWS
from ..ir.program import Program
from ..ir.types import DType

# The float operations that C's library has under their own names.
C_FUNCTIONS = (*(code for code, row in ROWS.items() if row.python), *"fma fmin fmax floor ceil trunc rint".split())


class Slots(NamedTuple):
    """For a language whose kernels take numbered buffers. What has no slot goes in the struct `cb_arguments`."""

    most: int  # for the kernel's arrays
    buffer: str  # the parameter for one: {0} declares it, and {slot}
    struct: str  # the parameter `cb_in`


class Operand(NamedTuple):
    """Of an instruction."""

    text: str
    type: DType
    space: str = ""  # if it is a pointer


class Dialect(NamedTuple):
    types: Mapping[str, str]
    spellings: Mapping[str, str]
    helpers: Mapping[str, str]  # definitions, each printed if its name is used
    reserved: frozenset[str]
    kernel: str  # {name}, {params}, and {units} or CUDA's {bounds} and {cluster}
    fault_params: str
    spaces: Mapping[str, str]  # declarations, by memory space: {T}, {name} and {size}
    static_shared: int  # bytes, above which shared memory is carved from what the launch gives
    dynamic_shared: str  # declares `cb_shared`, the bytes that the launch gives, with {align}
    preamble: Sequence[str] = ()
    long_suffix: str = "ll"  # of a 64-bit literal
    # Before the type that a pointer points to, by memory space. "coherent" replaces "global" if cubes share writes.
    qualifiers: Mapping[str, str] = {}
    built_ins: Mapping[str, str] = {}  # the kernel's parameters, each printed if its name is used
    slots: Slots | None = None
    # The statement for an `Instruction`, from its results, which are declared, and the operands that are not tied.
    instruction: Callable[[Instruction, Sequence[Operand], Sequence[Operand], Program], str] | None = None


def call(name: str, arity: int) -> str:
    """The spelling of a call with its operands in order."""
    return f"{name}({', '.join(f'{{{k}}}' for k in range(arity))})"
