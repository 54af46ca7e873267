"""Lowered IR to source text: one printer for the C family, and one emitter for LLVM."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..ir.nodes import Buffer, Param
from ..ir.source import Message


class Code(NamedTuple):
    """A kernel's source, and how to call it."""

    source: str
    entry: str
    buffers: list[Buffer]  # the first arguments, as pointers
    params: list[Param]  # the rest
    faults: list[Message]  # by the numbers that its checks report
    dynamic_shared: int = 0  # the most bytes that a launch gives each cube
    launch_shared: str = "0"  # the launcher's Python for how many it gives: a multiple of 16
    bound: int = 0  # how many of the buffers have a slot of their own, in a dialect with slots
    descriptors: Sequence[Param] = ()  # tensor maps, which come before all the other arguments
