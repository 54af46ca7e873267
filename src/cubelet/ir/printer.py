"""IR as text, and the unique names that all printers give to values."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from .nodes import Access, Block, Buffer, Constant, Instruction, Op, Value
from .source import Message


class Names:
    """Gives each value and buffer a name of its own, as close to the user's as `clean` allows."""

    def __init__(self, clean: Callable[[str], str] = str) -> None:
        self._clean = clean
        self._names: dict[object, str] = {}
        self._uses: dict[str, int] = {}

    def __getitem__(self, node: Value | Buffer) -> str:
        if node not in self._names:
            self._names[node] = self.fresh(node.name)
        return self._names[node]

    def fresh(self, wish: str) -> str:
        stem = name = self._clean(wish or "t")
        while name in self._uses:
            self._uses[stem] += 1
            name = f"{stem.rstrip('_')}_{self._uses[stem]}"
        self._uses[name] = 0
        return name


def show(name: str, body: Block) -> str:
    names = Names()

    def use(values: list[Value]) -> str:
        return ", ".join(f"{v.value!r}" if isinstance(v, Constant) else names[v] for v in values)

    def define(values: list[Value]) -> str:
        return ", ".join(f"{names[v]}: {v.type}" for v in values)

    def attribute(op: Op) -> str:
        if isinstance(op.attr, Access):
            return f" {op.attr.update} {names[op.attr.buffer]}".replace("  ", " ")
        if isinstance(op.attr, Instruction):
            return f" {op.attr.name}"
        if isinstance(op.attr, Message):
            return f" {op.attr.exception.__name__}" if op.attr.exception else ""
        return f" {op.attr}" if isinstance(op.attr, str) else ""

    def lines(block: Block, indent: str) -> Iterator[str]:
        for op in block.ops:
            yield f"{indent}{define(op.results)}{' = ' * bool(op.results)}{op.code}{attribute(op)}({use(op.args)})"
            labels = ("then", "else") if op.code == "if" else ("head", "body")
            for label, inner in zip(labels, op.blocks, strict=False):
                if inner.ops or inner.yields:
                    yield f"{indent}  {label}{f'({define(inner.params)})' * bool(inner.params)}:"
                    yield from lines(inner, indent + "    ")
        if block.yields:
            yield f"{indent}yield {use(block.yields)}"

    buffers = [f"{names[buffer]}: {buffer.space} {buffer.type}[]" for buffer in body.buffers()]
    header = ", ".join(filter(None, [*buffers, define(list(body.launch_params()))]))
    return "\n".join([f"kernel {name}({header}):", *lines(body, "  ")]) + "\n"
