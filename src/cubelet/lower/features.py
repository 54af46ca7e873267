"""Refuses a kernel that uses what its target cannot do."""

from __future__ import annotations

from ..ir.program import Program
from ..ir.types import f64
from ..targets import Target
from .chip import unsupported


def check_features(program: Program, target: Target) -> None:
    if program.cluster_size > 1 and "clusters" not in target.features:
        raise unsupported(target, "clusters", "this launch", "launch without `cluster=`", program.span)
    if "f64" in target.features:
        return
    for op in program.body.walk():
        if not op.blocks and any(value.type is f64 for value in (*op.args, *op.results)):
            fix = "use `f32` here, and pass `float32` arrays and plain Python floats"
            raise unsupported(target, "f64", "this use of an f64", fix, op.span)
