"""For an `over` launch that is too large for the cache, and whose speed is therefore the memory's."""

from __future__ import annotations

import math
from collections import Counter

from ...ir.nodes import Op, Param, Value
from ...ir.program import Program, formula, product_formula
from ...targets.cpu import LINE
from ..analysis.polynomials import Expander
from ..over import IndexSpace
from .runs import Run

_LARGE = 24 << 20  # bytes of one array
_LONG_ROW = 512  # indices
_MANY = 4  # stores, from which the chip's own prefetcher loses track
_LEAST_SHARE = 4  # of the bytes that move, one in so many must be the output's for its lines to matter


def _plan_many(program: Program, space: IndexSpace, along: list[Op], lanes: int) -> None:
    """Stores go around the cache only if each fills whole lines at once, as the write buffers have few of those."""
    stores, decide = [op for op in along if op.code == "store"], program.assumptions.decide
    indices, each = product_formula(space.extents), sum(op.attr.scale for op in stores)
    if not decide(f"{indices} >= {_LARGE // 8 // each}"):
        return
    outputs = {op.attr.buffer for op in stores}
    outputs -= {op.attr.buffer for op in space.accesses if op not in stores or op not in space.body.ops}
    outputs -= {op.attr.buffer for op in stores if lanes * op.attr.scale < 2 * LINE}
    whole = [f"{indices} >= {_LARGE // each}", f"{formula(space.extents[space.fast])} % {lanes} == 0"]
    if outputs and decide(" and ".join(whole + sorted(f"{x.argument}_pointer % {LINE} == 0" for x in outputs))):
        program.streamed = outputs
    program.prefetched = {op.attr for op in along if op.attr.buffer not in program.streamed}


def plan_streams(program: Program, space: IndexSpace, runs: list[Run], lanes: int) -> Value | None:
    """Choose what to prefetch, or to write around the cache.

    Returns how many indices before 0 the vectors should start, so that each stores whole lines, or None if that
    does not matter.
    """
    dense = {run.ops[0]: run for run in runs if run.is_dense}
    followers = {op for run in dense.values() for op in run.ops[1:]}
    accesses = [op for op in space.accesses if op not in followers]  # a run counts as one
    along = [op for op in accesses if op in dense or (space.stride(op, space.fast) == 1 and op.code != "atomic")]
    writes, extents = [op for op in accesses if op.code != "load"], list(map(formula, space.extents))
    if space.has_loops or not writes or not set(along).issuperset(writes):
        return None
    if len(writes) >= _MANY:
        _plan_many(program, space, along, lanes)
        return None
    store, expand = writes[0], Expander(lambda _: True)
    output, size, width = store.attr.buffer, store.attr.scale, space.stride(store, space.fast) or 1

    def pace(op: Op) -> int:
        """Bytes for each index."""
        return int(op.attr.scale * (space.stride(op, space.fast) or 1))

    def is_large(op: Op) -> bool:
        least = _LARGE // pace(op)
        return program.assumptions.decide(f"{' * '.join(extents)} >= {least} and {extents[space.fast]} >= {_LONG_ROW}")

    if not is_large(max(along, key=pace)):
        return None

    def lead(op: Op) -> int:
        """How far ahead an access is of others to its array, taking each stride for a long row."""
        terms = expand(op.args[0]).items()
        return sum(n * _LONG_ROW ** len(term) for term, n in terms if all(isinstance(atom, Param) for atom in term))

    counts = Counter(op.attr.buffer for op in accesses)
    if max(counts.values()) > 2:  # a stencil
        program.prefetched = set({op.attr.buffer: op.attr for op in sorted(along, key=lead)}.values())
    else:
        is_minor = sum(map(pace, along)) > _LEAST_SHARE * pace(store)
        if len(writes) == 1 and counts[output] == 1 and store in space.body.ops and not is_minor and is_large(store):
            # This saves fetching an output that is written whole. But several such streams overrun the write buffers.
            program.streamed = {output}
        inputs = {op.attr for op in along if op.attr.buffer not in space.body.written()}
        if (
            len({each.buffer for each in inputs}) == 1
        ):  # with more arrays, the chip's own prefetcher has enough lines on their way
            program.prefetched = inputs
        if is_minor:
            return None
    if any(space.stride(op, space.fast) is None for op in accesses):
        return None  # a load such as `scales[i // 32]` is cheapest when the vectors start at 0
    start = f"{output.argument}_pointer // {size} + {expand(store.args[0]).get((), 0)}"
    common = math.gcd(width, lanes)  # solve `early * width == start` modulo the lanes, as nearly as can be
    period = lanes // common
    early = f"({start}) // {common} * {pow(width // common, -1, period)} % {period}"
    return program.assumptions.derive("early", early, (0, lanes - 1))
