"""What goes around a kernel's statements: its memory, its signature and the helpers that it uses."""

from __future__ import annotations

import re

from ...ir.nodes import Buffer, Descriptor, Param
from ...ir.program import Program
from ...ir.types import i32, u32
from .. import Code
from ..dialect import Dialect, Slots
from .lines import at, mark, marked
from .statements import WORD, Statements


class _Kernel(Statements):
    def tables(self) -> list[str]:
        """Declare the constant memory. Returns what goes outside the kernel."""
        outside = []
        for buffer in self.program.body.buffers("constant"):
            T, name, size = self.pointer_type(buffer, buffer.type), self.names[buffer], buffer.padded_bytes
            data, bits = buffer.data.ljust(size, b"\0"), self.names.fresh(f"{name}_bits")
            declaration = self.dialect.spaces["constant"].format(T=self.type(u32), name=bits, size=size // 4)
            outside.append(f"{declaration} = {{{', '.join(map(hex, memoryview(data).cast('I')))}}};")
            self.write(f"{T} {name} = ({T}){bits};")
        return outside

    def memory(self, params: list[Param]) -> tuple[int, str]:
        """Declare the shared and local memory. Returns the most bytes that a launch gives, and how many it does."""
        body, dialect = self.program.body, self.dialect
        fixed = [buffer for buffer in body.buffers("shared") if not buffer.launch_bytes]
        sized = [buffer for buffer in body.buffers("shared") if buffer.launch_bytes]
        align = max((buffer.align for buffer in fixed), default=16)
        is_static = not sized and align == 16 and sum(each.padded_bytes for each in fixed) <= dialect.static_shared
        carved = [] if is_static else sorted(fixed, key=lambda buffer: -buffer.align) + sized
        if carved:
            self.write(dialect.dynamic_shared.format(align=align))
        offset = "0"
        for buffer in carved:
            T, start = self.pointer_type(buffer, buffer.type), offset
            if not offset.isdigit():
                params.append(Param(i32, f"{buffer.name}_start", offset))
                start = self.names[params[-1]]
            self.write(f"{T} {self.names[buffer]} = ({T})(cb_shared + {start});")
            offset = (
                f"{offset} + {buffer.launch_bytes}" if buffer.launch_bytes else str(int(offset) + buffer.padded_bytes)
            )
        for buffer in body.buffers("shared", "local"):
            if buffer not in carved:
                count = buffer.padded_bytes // buffer.type.size if buffer.space == "shared" else max(1, buffer.size)
                self.write(
                    dialect.spaces[buffer.space].format(T=self.type(buffer.type), name=self.names[buffer], size=count)
                )
        return sum(buffer.padded_bytes for buffer in carved), offset

    def settle_positions(self) -> None:
        """Instructions want some operands in the registers that a plane's lanes share."""
        spellings = self.dialect.spellings
        if "uniform" in spellings and self.program.body.contains("instruction") and not self.program.cube_size % 32:
            self.write(f"const int cb_plane = {self.spell('uniform', None, spellings['position plane.pos'])};")
            self.positions["plane.pos"] = "cb_plane"

    def declare(self, argument: Buffer | Param) -> str:
        if isinstance(argument, Descriptor):
            return f"{self.dialect.spellings['descriptor']} {self.names[argument]}"
        if isinstance(argument, Param):
            return f"{self.type(argument.type)} {self.names[argument]}"
        restrict = " __restrict__" * (argument in self.program.unaliased and not self.dialect.slots)
        return f"{self.pointer_type(argument, argument.type)}{restrict} {self.names[argument]}"

    def fit_slots(self, buffers: list[Buffer], slots: Slots) -> bool:
        """Whether each buffer can have a slot, where it is taken to be aligned and to overlap no other."""
        assumptions = self.program.assumptions
        arrays = [buffer for buffer in buffers if f"{buffer.argument}_start" in assumptions.example]
        return (
            len(buffers) <= slots.most
            and all(buffer.align >= buffer.type.size for buffer in buffers)
            and all(assumptions.disjoint(buffer, arrays) for buffer in arrays if buffer in self.written)
        )

    def bind(self, bound: list[Buffer], rest: list[Buffer | Param], slots: Slots) -> tuple[list[str], list[str]]:
        """Take some arguments from slots and the rest from a struct. Returns the parameters, and its definition."""
        declared = [slots.buffer.format(self.declare(buffer), slot=slot) for slot, buffer in enumerate(bound)]
        if not rest:
            return declared, []
        self.lines[:0] = [f"  {self.declare(each)} = cb_in.{self.names[each]};" for each in rest]
        return [*declared, slots.struct], [
            "struct cb_arguments {",
            *(f"  {self.declare(each)};" for each in rest),
            "};",
        ]


def _helpers(words: set[str], dialect: Dialect) -> list[str]:
    found = []
    for name, definition in reversed(list(dialect.helpers.items())):  # each uses only earlier ones
        if name in words:
            found.append(definition)
            words.update(WORD.findall(definition))
    return found[::-1]


def _with_own_helpers(lines: list[str], dialect: Dialect) -> tuple[list[str], list[str]]:
    """Tools count an inlined function's instructions where it is defined, so each Python line gets its own copies."""
    functions = {name: text for name, text in dialect.helpers.items() if re.search(rf"\binline\b.* {name}\(", text)}
    places: dict[str, set[str]] = {}  # the functions that each uses
    statements = []
    for line in lines:
        place = mark(span := getattr(line, "span", None))
        if used := functions.keys() & WORD.findall(line):
            places.setdefault(place, set()).update(used)
            line = at(span, re.sub(rf"\b({'|'.join(used)})\b", rf"cb_line{list(places).index(place)}::\1", line))
        statements.append(line)
    copies = []
    for k, (place, used) in enumerate(places.items()):
        texts = "\n".join(_helpers(used, dialect._replace(helpers=functions))).splitlines()
        copies += [f"namespace cb_line{k} {{", *(f"{place}\n{text}" for text in texts), "}"]
    return copies, statements


def print_kernel(program: Program, dialect: Dialect) -> Code:
    printer, body, slots = _Kernel(program, dialect), program.body, dialect.slots
    entry = printer.names.fresh(f"{program.name}_kernel")
    buffers, params = body.buffers("global"), body.launch_params()
    maps = [params.pop(0) for _ in range(sum(isinstance(param, Descriptor) for param in params))]
    declared = list(map(printer.declare, buffers))
    outside, shared = printer.tables(), printer.memory(params)
    declared = [*map(printer.declare, maps), *declared, *map(printer.declare, params)]
    printer.settle_positions()
    printer.block(body)
    bound = len(buffers) if slots and printer.fit_slots(buffers, slots) else 0
    if slots:
        declared, struct = printer.bind(buffers[:bound], [*buffers[bound:], *params], slots)
        outside += struct
    outside += [f"{before}{name}{after}" for (before, after), name in printer.functions.items()]
    statements = "\n".join(printer.lines)
    words = set(WORD.findall(statements))
    declared += [dialect.fault_params] * bool(printer.faults)
    declared += [declaration for name, declaration in dialect.built_ins.items() if name in words]
    bounds = f"{program.cube_size}" + f", {int(program.enough_cubes)}" * bool(program.enough_cubes)
    cluster = printer.spell("cluster", None, *map(str, program.cluster)) if program.cluster_size > 1 else ""
    signature = dialect.kernel.format(
        name=entry, units=program.cube_size, bounds=bounds, cluster=cluster, params="\n    " + ",\n    ".join(declared)
    )
    head = "\n".join([*outside, signature])
    before = [*dialect.preamble, *_helpers(words.union(WORD.findall(head)), dialect)]
    if printer.marks_lines:
        copies, lines = _with_own_helpers(printer.lines, dialect)
        kernel = marked([f"{signature} {{", *lines, "}\n"], program.span)
        source = "\n".join(
            [*marked("\n".join(before).splitlines(), program.span), *copies, mark(None), *outside, *kernel]
        )
    else:
        source = "\n".join([*before, "", f"{head} {{", statements, "}\n"])
    return Code(source, entry, buffers, params, list(printer.faults), *shared, bound, maps)
