"""What the emitter has beyond what every target does, by the keys that `codegen.dialect` describes."""

from __future__ import annotations

import functools

from ...ir.ops import ROWS
from ...ir.types import INTEGERS
from ...targets import Target

_ON_INTEGERS = ["count_ones", "leading_zeros", "trailing_zeros", "reverse_bits", "saturating_add", "saturating_sub"]
_ON_INTEGERS += [f"atomic {update}" for update in "load store swap compare_exchange add min max and or xor".split()]
_ON_INTEGERS += ["cast f32", "cast f64"]
_ON_FLOATS = ["abs", "min", "max", "fmin", "fmax", "sqrt", "copysign", "atomic add"]


@functools.cache
def instructions(target: Target) -> frozenset[str]:
    # The polyfills run in SIMD lanes, and the C library one lane at a time. But they need a fused multiply-add.
    library = [code for code, row in ROWS.items() if row.python] * ("fma" not in target.features)
    reductions = [f"reduce {code}" for code in ("add", "mul", "min", "max", "and", "or", "xor")]
    return frozenset(
        [f"{key} {type}" for key in (*_ON_INTEGERS, *reductions) for type in INTEGERS]
        + [f"{key} {type}" for key in (*_ON_FLOATS, *reductions, *library) for type in ("f32", "f64")]
        + [f"mul_hi {type}" for type in INTEGERS if type.bits >= 32]
        + ["prefetch"]
        + ["cast f16 f32", "cast f32 f16"] * ("f16c" in target.features)
    )
