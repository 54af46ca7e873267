"""The text of one LLVM function, and the forms that values and masks take in it."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...ir.nodes import Constant, Value
from ...ir.printer import Names
from ...ir.types import DType
from ...lower.analysis.variance import Variance


class Typed(NamedTuple):
    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


class Mask(NamedTuple):
    """The active lanes, of which there is always one at least, in both forms. LLVM drops the one that is not used."""

    vector: Typed
    bits: Typed


def scalar_type(type: DType) -> str:
    """The narrow floats are only stored and converted, so they are integers here."""
    return {32: "float", 64: "double"}[type.bits] if type.is_float and not type.is_narrow else f"i{type.bits}"


def literal(value: float, type: DType) -> Typed:
    llvm = scalar_type(type)
    if llvm[0] == "i":
        return Typed(llvm, str(type.to_bits(value) if type.is_float else int(value)))
    return Typed(llvm, "0x" + struct.pack(">d", value).hex())


def _mangle(type: str) -> str:
    return (
        re.sub(r"<(\d+) x (\w+)>", r"v\1\2", type).replace("float", "f32").replace("double", "f64").replace("ptr", "p0")
    )


class Function:
    def __init__(self, lanes: int, variance: Variance, features: frozenset[str]) -> None:
        self.lanes, self.variance, self.features = lanes, variance, features
        self.names = Names(lambda wish: re.sub(r"[^A-Za-z0-9_]", "_", wish).lstrip("0123456789") or "t")
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self.label = "body"
        self.values: dict[Value, Typed] = {}
        self.bits: dict[Value, Typed] = {}  # for a flag whose lanes can be had as an integer without vector work
        self.mask: Mask | None = None  # None when every lane is active
        self.loops = 0  # that enclose what is emitted next
        self.wish = ""  # the name for what is emitted next
        self.bits_type = f"i{lanes}"
        self.every_lane = Typed(self.vector_type("i1"), "splat (i1 true)")
        self._scratch: dict[str, Typed] = {}
        for taken in ("entry", "body", "done", "arguments", "first", "last", "failed"):
            self.names.fresh(taken)

    def emit(self, type: str, instruction: str, early: bool = False) -> Typed:
        name = "%" + self.names.fresh(self.wish)
        (self.prologue if early else self.lines).append(f"  {name} = {instruction}")
        return Typed(type, name)

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def binary(self, code: str, a: Typed, b: Typed | int) -> Typed:
        right = b if isinstance(b, Typed) else self.like(a, str(b))
        compares = code.startswith(("icmp", "fcmp"))
        return self.emit(self.reshaped(a.type, "i1") if compares else a.type, f"{code} {a}, {right.name}")

    def select(self, condition: Typed, a: Typed, b: Typed) -> Typed:
        return self.emit(a.type, f"select {condition}, {a}, {b}")

    def convert(self, code: str, x: Typed, element: str) -> Typed:
        type = self.reshaped(x.type, element)
        return x if type == x.type else self.emit(type, f"{code} {x} to {type}")

    def resize(self, x: Typed, element: str, signed: bool = False) -> Typed:
        shrinks = int(element[1:]) < int(self.element(x.type)[1:])
        return self.convert("trunc" if shrinks else "sext" if signed else "zext", x, element)

    def call(self, type: str, name: str, *args: Typed, overloads: Sequence[str] = (), flags: str = "") -> Typed:
        name = ".".join([name, *map(_mangle, overloads)])
        self.declarations[f"declare {type} @{name}({', '.join(arg.type for arg in args)})"] = None
        text = f"call {flags}{type} @{name}({', '.join(map(str, args))})"
        if type == "void":
            self.do(text)
            return Typed(type, "")
        return self.emit(type, text)

    def intrinsic(self, name: str, *args: Typed) -> Typed:
        return self.call(args[0].type, f"llvm.{name}", *args, overloads=[args[0].type])

    def opaque(self, x: Typed, size: int) -> Typed:
        """The same vector, whose elements have this size. LLVM will not merge what comes before with what follows."""
        floats = self.emit(type := f"<{self.lanes * size // 4} x float>", f"bitcast {x} to {type}")
        return self.emit(x.type, f"bitcast {self.intrinsic('arithmetic.fence', floats)} to {x.type}")

    def vector_type(self, element: str) -> str:
        return f"<{self.lanes} x {element}>"

    @staticmethod
    def element(type: str) -> str:
        return type.rstrip(">").rpartition(" ")[2]

    def reshaped(self, type: str, element: str) -> str:
        return self.vector_type(element) if type[0] == "<" else element

    def like(self, other: Typed, constant: str) -> Typed:
        return Typed(other.type, f"splat ({self.element(other.type)} {constant})" if other.type[0] == "<" else constant)

    def sequence(self, element: str, numbers: Sequence[int]) -> Typed:
        return Typed(f"<{len(numbers)} x {element}>", f"<{', '.join(f'{element} {n}' for n in numbers)}>")

    def permute(self, x: Typed, sources: Sequence[int]) -> Typed:
        return self.emit(
            self.vector_type(self.element(x.type)),
            f"shufflevector {x}, {x.type} poison, {self.sequence('i32', sources)}",
        )

    def splat(self, x: Typed) -> Typed:
        type = self.vector_type(x.type)
        if not x.name.startswith("%"):
            return Typed(type, f"splat ({x})")
        one = self.emit(type, f"insertelement {type} poison, {x}, i32 0")
        return self.emit(type, f"shufflevector {one}, {type} poison, {self.vector_type('i32')} zeroinitializer")

    def scalar(self, value: Value) -> Typed:
        """A uniform value, or lane 0 of one with a stride."""
        return literal(value.value, value.type) if isinstance(value, Constant) else self.values[value]

    def vector(self, value: Value, element: str = "") -> Typed:
        """Every lane's value. One with a stride can be had as a narrower `element`."""
        stride, x = self.variance[value], self.scalar(value)
        if stride is None:
            return x
        x = self.resize(x, element) if element else x
        if not stride:
            return self.splat(x)
        bits = int(x.type[1:])
        return self.binary(
            "add", self.splat(x), self.sequence(x.type, [k * stride % (1 << bits) for k in range(self.lanes)])
        )

    def shaped(self, value: Value, as_vector: bool) -> Typed:
        return self.vector(value) if as_vector else self.scalar(value)

    def lane(self, value: Value, index: Typed) -> Typed:
        """One lane's value. The index is an `i64`."""
        stride, x = self.variance[value], self.scalar(value)
        if stride is None:
            return self.emit(scalar_type(value.type), f"extractelement {x}, {index}")
        return self.binary("add", x, self.binary("mul", index, stride)) if stride else x

    def as_bits(self, flags: Typed) -> Typed:
        return self.emit(self.bits_type, f"bitcast {flags} to {self.bits_type}")

    def flag_bits(self, flag: Value) -> Typed:
        if not self.variance.varies(flag):
            return self.resize(self.scalar(flag), self.bits_type, signed=True)
        return self.bits.get(flag) or self.as_bits(self.vector(flag))

    def where(self, flag: Value, truth: bool = True) -> Mask:
        """The active lanes in which a flag has this truth. There may be none."""
        mask = Mask(self.vector(flag), self.flag_bits(flag))
        mask = mask if truth else self.opposite(mask)
        return self.both(mask, self.mask) if self.mask else mask

    def opposite(self, mask: Mask) -> Mask:
        return Mask(self.binary("xor", mask.vector, 1), self.binary("xor", mask.bits, -1))

    def both(self, one: Mask, other: Mask) -> Mask:
        return Mask(*(self.binary("and", a, b) for a, b in zip(one, other, strict=True)))

    def first_lane(self, bits: Typed) -> Typed:
        return self.resize(self.intrinsic("cttz", bits, Typed("i1", "true")), "i64")

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    def either(
        self,
        condition: Typed,
        then: Callable[[], Sequence[Typed]],
        otherwise: Callable[[], Sequence[Typed]],
        likely: bool = False,
    ) -> list[Typed]:
        """A branch, and the joined results of its two ways."""
        labels, ends = [self.names.fresh(name) for name in ("then", "else", "joined")], []
        self.do(f"br {condition}, label %{labels[0]}, label %{labels[1]}{', !prof !0' * likely}")
        for label, build in zip(labels, (then, otherwise), strict=False):
            self.start(label)
            ends.append((build(), self.label))
            self.do(f"br label %{labels[2]}")
        self.start(labels[2])
        (firsts, left), (seconds, right) = ends
        return [
            self.emit(a.type, f"phi {a.type} [{a.name}, %{left}], [{b.name}, %{right}]")
            for a, b in zip(firsts, seconds, strict=True)
        ]

    def repeat(
        self,
        starts: Sequence[Typed],
        test: Callable[[list[Typed]], Typed],
        step: Callable[[list[Typed]], Sequence[Typed]],
        names: Sequence[str] = (),
    ) -> None:
        """A loop. What `test` emits is still in scope after it."""
        (head, body, after), before = (self.names.fresh(name) for name in ("loop", "step", "after")), self.label
        self.do(f"br label %{head}")
        self.start(head)
        phis = len(self.lines)
        carried = []
        for k, x in enumerate(starts):
            self.wish = names[k] if k < len(names) else ""
            carried.append(self.emit(x.type, f"phi {x.type} [{x.name}, %{before}]"))
        self.do(f"br {test(carried)}, label %{body}, label %{after}")
        self.start(body)
        self.loops += 1
        for k, x in enumerate(step(carried), phis):
            self.lines[k] += f", [{x.name}, %{self.label}]"
        self.loops -= 1
        self.do(f"br label %{head}")
        self.start(after)

    def after(self, address: Typed, element: str, count: int) -> Typed:
        return self.emit("ptr", f"getelementptr {element}, {address}, i64 {count}") if count else address

    def read(self, type: str, address: Typed) -> Typed:
        return self.emit(type, f"load {type}, {address}, align 1")

    def write(self, value: Typed, address: Typed) -> None:
        self.do(f"store {value}, {address}, align 1")

    def gather(self, type: str, addresses: Typed) -> Typed:
        rest = Typed("i32", "1"), self.every_lane, Typed(type, "poison")
        return self.call(type, "llvm.masked.gather", addresses, *rest, overloads=[type, addresses.type])

    def ask_pool(self, type: str, word: int) -> Typed:
        """Call the function whose address is so many words after `failed`."""
        function = self.read("ptr", self.after(Typed("ptr", "%failed"), "ptr", word))
        return self.emit(type, f"call {type} {function.name}(ptr %failed) nounwind memory(inaccessiblemem: readwrite)")

    def slot(self, type: str) -> Typed:
        return self.emit("ptr", f"alloca {type}, align 64", early=True)

    def scratch(self, type: str) -> Typed:
        """A slot that holds nothing from one operation to the next, so that all can share it."""
        return self._scratch.get(type) or self._scratch.setdefault(type, self.slot(type))

    def allocate(self, size: int) -> Typed:
        self.declarations["declare noalias ptr @malloc(i64) memory(inaccessiblemem: readwrite)"] = None
        return self.emit("ptr", f"call ptr @malloc(i64 {size})")

    def clear(self, address: Typed, size: int) -> None:
        zeros = Typed("i8", "0"), Typed("i64", str(size)), Typed("i1", "false")
        self.call("void", "llvm.memset", address, *zeros, overloads=["ptr", "i64"])

    def each_lane(self, inputs: Sequence[Value], body: Callable[..., Typed | None], result: str = "") -> Typed:
        """Run `body` on the inputs of each active lane in turn, in a loop, and gather what it gives."""
        spilled = {}
        for value in inputs:
            if self.variance[value] is None:
                spilled[value] = self.slot(self.vector(value).type)
                self.do(f"store {self.vector(value)}, {spilled[value]}")
        gathered = Typed(self.vector_type(result), "zeroinitializer")
        if result:
            self.do(f"store {gathered}, {(output := self.slot(gathered.type))}")

        def cell(array: Typed, type: str, k: Typed) -> Typed:
            return self.emit("ptr", f"getelementptr {type}, {array}, {k}")

        def step(carried: list[Typed]) -> list[Typed]:
            k = self.first_lane(carried[0]) if self.mask else carried[0]
            scalars = []
            for value, type in zip(inputs, (scalar_type(value.type) for value in inputs), strict=True):
                scalars.append(
                    self.emit(type, f"load {type}, {cell(spilled[value], type, k)}")
                    if value in spilled
                    else self.lane(value, k)
                )
            found = body(*scalars)
            if result:
                self.do(f"store {found}, {cell(output, result, k)}")
            return [
                self.binary("and", carried[0], self.binary("add", carried[0], -1))
                if self.mask
                else self.binary("add", k, 1)
            ]

        start, end = (self.mask.bits, 0) if self.mask else (Typed("i64", "0"), self.lanes)
        self.repeat([start], lambda carried: self.binary("icmp ne", carried[0], end), step)
        return self.emit(gathered.type, f"load {gathered.type}, {output}") if result else gathered
