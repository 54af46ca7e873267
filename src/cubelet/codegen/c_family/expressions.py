"""Names, literals, pure operations and places in memory."""

from __future__ import annotations

import math
import re

from ...ir.nodes import REMOTE_BITS, Access, Buffer, Constant, Op, Value
from ...ir.ops import AS_WRITTEN, ROWS
from ...ir.printer import Names
from ...ir.program import Program
from ...ir.types import DType, f64, i32, i64, u32, u64, unsigned
from ..dialect import Dialect

_KEYWORDS = frozenset(
    """alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char char8_t char16_t char32_t
    class co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype
    default delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int
    long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct switch
    template this thread_local throw true try typedef typeid typename typeof union unsigned using virtual void
    volatile wchar_t while xor xor_eq fabs fabsf""".split()
)
_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^"}
_INFIX |= {"shl": "<<", "shr": ">>", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}


class _Infix(str):
    """An expression that needs brackets to be an operand."""


def _orders_across_cubes(op: Op) -> bool:
    if op.code == "atomic":
        return bool(op.attr.order != "relaxed" and op.attr.scope != "cube" and op.attr.buffer.space == "global")
    return op.code == "fence" and op.attr != "cube"


def _is_truncated(value: Value) -> bool:
    op = value.source("cast")
    return bool(op and value.type.is_int and op.args[0].type.is_int and op.args[0].type.bits > value.type.bits)


class Expressions:
    def __init__(self, program: Program, dialect: Dialect) -> None:
        self.program, self.dialect = program, dialect
        self.names = Names(self._identifier)
        self.inlined: dict[Value, str] = {}
        self.positions: dict[str, str] = {}  # those that are worked out as the kernel starts
        self.written = program.body.written()
        self.suffixes = {i64: dialect.long_suffix, u32: "u", u64: f"u{dialect.long_suffix}"}
        self.qualifiers = dict(dialect.qualifiers)
        if "coherent" in self.qualifiers and any(map(_orders_across_cubes, program.body.walk())):
            self.qualifiers["global"] = self.qualifiers["coherent"]

    def _identifier(self, wish: str) -> str:
        name = re.sub(r"[^A-Za-z0-9_]", lambda match: f"u{ord(match[0]):04x}" if match[0] > "\x7f" else "_", wish)
        name = re.sub("_+", "_", name).strip("_") or "t"
        taken = name in _KEYWORDS or name in self.dialect.reserved or name in self.dialect.helpers
        is_function = name in ROWS or name.removesuffix("f") in ROWS or name.startswith(("cuda", "atomic"))
        may_be_macro = len(name) > 2 and name[:2].isupper()
        if name[0].isdigit() or name.startswith("cb_"):
            return f"t{name}"
        return f"{name}_" if taken or is_function or may_be_macro else name

    def type(self, type: DType) -> str:
        return self.dialect.types[self._stored(type).name]

    def _stored(self, type: DType) -> DType:
        return type if type.name in self.dialect.types else unsigned(type.bits)

    def operand(self, value: Value) -> str:
        text = self.whole(value)
        return f"({text})" if isinstance(text, _Infix) else text

    def whole(self, value: Value) -> str:
        return self._literal(value) if isinstance(value, Constant) else self.inlined.get(value) or self.names[value]

    def _literal(self, constant: Constant) -> str:
        type, value = constant.type, constant.value
        if type.kind == "b":
            return str(value).lower()
        if type.is_float and (type.is_narrow or not math.isfinite(value)):
            word = unsigned(type.bits)
            bits = f"{type.to_bits(value):#x}{self.suffixes.get(word, '')}"
            return self.spell(f"bitcast {word} {type}", type, bits) or f"({self.type(type)}){bits}"
        if type.is_float:
            text = repr(value) if type is f64 else f"{type(value)!s}f"
        elif value == type.min and type in (i32, i64):
            text = f"{value + 1}{self.suffixes.get(type, '')} - 1"
        else:
            text = f"{value}{self.suffixes.get(type, '')}"
        return _Infix(text) if text.startswith("-") else text

    def spell(self, key: str, type: DType | None, *operands: str, **fields: object) -> str | None:
        found = self.dialect.spellings.get(key)
        if found and type:
            fields |= {"T": self.type(type), "U": self.type(unsigned(8 * type.size))}
        return found and found.format(*operands, **fields)

    def expression(self, op: Op) -> str:
        code, type, source = op.code, op.result.type, op.args[-1].type
        if code == "position":
            text = self.positions.get(op.attr) or self.dialect.spellings[f"position {op.attr}"]
            return text if type is i32 else f"({self.type(type)}){text}"
        args, T = [self.operand(arg) for arg in op.args], self.type(type)
        if code in ("cast", "bitcast"):
            source, type = (self._stored(each) if code == "bitcast" else each for each in (source, type))
            return self.spell(f"{code} {source} {type}", type, *args) or f"({T}){args[0]}"
        if code in ("min", "max", "select") and all(map(_is_truncated, op.args[-2:])):
            args[-1] = self.spell("opaque", type, args[-1]) or args[-1]
        key = f"pair {op.attr}" if code == "pair" else f"{code} {source}"
        manner = "unfused" if op.attr == AS_WRITTEN else self.program.fast_math and "fast"
        for each in (f"{manner} {key}", key)[not manner :]:
            if found := self.spell(each, type, *args):
                return found
        match code:
            case "select":
                return _Infix("{} ? {} : {}".format(*args))
            case "not":
                return f"!{args[0]}"
            case "below":
                return _Infix("({U}){} < ({U}){}".format(*args, U=self.type(unsigned(source.bits))))
            case "min" | "max":
                return _Infix("{0} {less} {1} ? {0} : {1}".format(*args, less="<" if code == "min" else ">"))
        # C leaves signed overflow undefined, so an operation that may wrap is done in an unsigned type.
        wraps = code in ("add", "sub", "mul", "neg", "abs", "shl") and type.is_int and not isinstance(op.attr, tuple)
        recast = wraps and type not in (u32, u64)
        first = f"({self.type(unsigned(max(32, type.bits)))}){args[0]}" if recast else args[0]
        if code in ("neg", "abs"):
            text = f"-{first}" if code == "neg" else f"{args[0]} < 0 ? -{first} : {args[0]}"
        else:
            symbol = _INFIX[code] * (1 + (type.kind == "b" and code in ("and", "or")))
            text = f"{first} {symbol} {args[1]}"
        return f"({T})({text})" if recast or (type.is_int and type.bits < 32) else _Infix(text)

    def space(self, buffer: Buffer) -> str:
        """What goes before the type that a pointer into the buffer points to."""
        return self.qualifiers.get(buffer.space, "")

    def pointer_type(self, buffer: Buffer, type: DType) -> str:
        return f"{self.space(buffer)}{'const ' * (buffer not in self.written)}{self.type(type)}*"

    def place(self, op: Op, type: DType, pack: str = "") -> str:
        """The memory that an access touches, as something to assign to."""
        access: Access = op.attr
        name, buffer, space = self.names[access.buffer], access.buffer, self.space(access.buffer)
        if access.is_remote:
            pointer = self.spell("remote", None, name, self.operand(op.args[0]), scale=access.scale, bits=REMOTE_BITS)
            return f"*({pack or self.type(type)}*){pointer}"
        if access.scale == buffer.type.size:
            element = f"{name}[{self.whole(op.args[0])}]"
            if not pack and self.type(type) == self.type(buffer.type):
                return element
        else:
            element = f"(({space}{self.type(unsigned(8 * access.scale))}*){name})[{self.whole(op.args[0])}]"
        return f"*({space}{pack or self.type(type)}*)&{element}"

    def pointer(self, op: Op, type: DType) -> str:
        place = self.place(op, type)
        return place[1:] if place.startswith("*") else f"&{place}"
