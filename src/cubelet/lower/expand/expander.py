"""A builder that emits only what its target has."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ...frontend.entry import expand
from ...ir.builder import Builder
from ...ir.nodes import Block, Op, Value
from ...ir.ops import AS_WRITTEN
from ...ir.program import Program
from ...ir.rewrite import Rewriter, prune
from ...ir.types import DType
from ...targets import Target
from ..chip import Chip
from ..limits import check_expansion

Polyfill = Callable[..., Any]
Replacement = Sequence[Value] | None  # an operation's results, or None if the target has it


class Expander(Builder):
    """Offers each operation to `rule` first. What the rule builds comes this way too, so it may need replacing."""

    def __init__(
        self, program: Program, chip: Chip, rule: Callable[[Expander, Op, Sequence[DType]], Replacement]
    ) -> None:
        super().__init__()
        self.program, self.target, self.has = program, chip.target, functools.cache(chip.has)
        self.on_cpu = self.target.family == "cpu"
        self.within: list[Polyfill] = []  # the polyfills that are being copied
        self._rule = rule

    def emit(
        self,
        code: str,
        args: Sequence[Value],
        types: Sequence[DType] = (),
        attr: Any = None,
        blocks: Sequence[Block] = (),
    ) -> Op:
        wish = Op(code, args, attr)
        results = self._rule(self, wish, types)
        if results is None:
            return super().emit(code, args, types, attr, blocks)
        wish.results = list(results)
        return wish

    def use(self, polyfill: Polyfill, args: Sequence[Value], *options: Hashable) -> list[Value]:
        """Inline a polyfill. Its compile-time `options` follow its run-time arguments."""
        check_expansion(self.emitted, self.span)
        lanes = self.program.lanes
        types = tuple(arg.type for arg in args)
        block = _trace(polyfill, types, options, self.target, lanes, min(lanes, self.program.cube_size))
        self.within.append(polyfill)
        results = _Copy(self, dict(zip(block.params, args, strict=True))).inline(block)
        self.within.pop()
        return results


class _Copy(Rewriter):
    """Copies a polyfill to the place of the operation that it replaces."""

    def visit(self, op: Op) -> None:
        self.mapping.update(zip(op.results, self.rewrite(op, [self[value] for value in op.args]), strict=True))


@functools.cache
def _trace(
    polyfill: Polyfill, types: tuple[DType, ...], options: tuple[Hashable, ...], target: Target, lanes: int, units: int
) -> Block:
    """The polyfill as a block with parameters. Copying that is far quicker than evaluating the Python again."""
    program, b = Program(polyfill.__name__, checked=False, fast_math=False), Builder()
    program.lanes, program.units = lanes, (units, 1, 1)
    block = b.block
    block.params = [Value(type) for type in types]
    results = list(expand(polyfill, program, target, b, *block.params, *options))
    keep = b.emit("print", results)  # an effect, so that pruning spares them
    prune(block).ops.remove(keep)
    block.yields = results
    for op in block.walk():
        if op.code in ("add", "sub", "mul", "div") and op.result.type.is_float:
            op.attr = AS_WRITTEN
    return block
