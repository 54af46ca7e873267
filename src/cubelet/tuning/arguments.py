"""Takes a call's arguments apart: to find its arrays, to name its shape class, and to know it again quickly."""

from __future__ import annotations

import copy
import enum
import itertools
from collections.abc import Callable, Container, Hashable, Mapping
from typing import Any

import numpy as np

from ..frontend.reads import fields, is_record
from ..frontend.source import is_library
from ..ir.program import Assumptions
from ..ir.types import as_dtype
from ..jit import arrays
from ..jit.arguments import MAX_NESTING, retupled
from ..jit.signature import Signature, defined, tried
from ..runtime.array import Array
from .code import Fingerprint, label


def _is_array(thing: Any) -> bool:
    if isinstance(thing, np.generic):  # which has `__dlpack__` from NumPy 2.6 on
        return False
    offers = any(hasattr(type(thing), name) for name in ("__dlpack__", "__cuda_array_interface__"))
    return offers or isinstance(thing, memoryview | bytearray) or hasattr(type(thing), "buffer_info")


def _is_held(thing: Any) -> bool:
    """Whether an ordinary object's attribute counts as a part of it. Its logs and its other objects do not."""
    is_table = isinstance(thing, dict) and any(map(_is_array, thing.values()))
    return is_table or _is_array(thing) or isinstance(thing, int | str)


def _parts(thing: Any) -> dict[Any, Any] | None:
    """By index, key or attribute, if it is a container."""
    if isinstance(thing, tuple | list | dict):
        return dict(thing) if isinstance(thing, dict) else dict(enumerate(thing))
    kind = type(thing)
    if _is_array(thing) or isinstance(thing, enum.Enum | type) or is_library(kind.__module__):
        return None
    found = {name: getattr(thing, name) for name in fields(thing)}
    return found if is_record(thing) else {name: part for name, part in found.items() if _is_held(part)}


def is_plain(thing: Any) -> bool:
    """Whether it is neither an array nor a container."""
    return not _is_array(thing) and _parts(thing) is None


def _path(thing: Any, path: str, key: Any) -> str:
    if isinstance(thing, tuple) and hasattr(thing, "_fields"):
        return f"{path}.{thing._fields[key]}"
    return f"{path}[{label(key)}]" if isinstance(thing, tuple | list | dict) else f"{path}.{key}"


def is_named(path: str, names: Container[str]) -> bool:
    """Whether it is one of these, such as `self.step`, or is inside one."""
    return any(path[:end] in names for end in range(1, len(path) + 1) if path[end : end + 1] in ("", ".", "["))


def replaced(thing: Any, path: str, replace: Callable[[str, Any], Any], depth: int = 0) -> Any:
    """With `replace` applied to all that is not a container. Lists and dicts are new, and so is whatever changes."""
    if depth > MAX_NESTING:
        raise ValueError(f"`{path[:40]}` is nested past the limit of {MAX_NESTING} deep")
    if (parts := _parts(thing)) is None:
        return replace(path, thing)
    new = {key: replaced(part, _path(thing, path, key), replace, depth + 1) for key, part in parts.items()}
    changed = {key: part for key, part in new.items() if part is not parts[key]}
    if not isinstance(thing, list | dict) and (not changed or hasattr(thing, "__del__")):
        return thing
    if isinstance(thing, tuple):
        return retupled(thing, new.values())
    result: Any = copy.copy(thing)
    for key, part in changed.items():
        if isinstance(thing, list | dict):
            result[key] = part
        else:
            object.__setattr__(result, key, part)
    return result


def leaves(thing: Any, path: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    replaced(thing, path, found.setdefault)
    return found


def _rounded(n: int) -> int:
    """Up to a power of two."""
    return -_rounded(-n) if n < 0 else n and 1 << (n - 1).bit_length()


def _order(x: Array) -> str:
    """How its axes lie in memory, unless that is contiguously in C's order."""
    moving = [k for k in range(x.ndim) if x.shape[k] > 1]
    order = sorted((k for k in moving if x.strides[k]), key=lambda k: -abs(x.strides[k]))
    is_strided = bool(order) and x.strides[order[-1]] != x.dtype.size
    return f" by axes {order}" * (order != moving) + " strided" * is_strided


class Description:
    """Of a call. Calls of one `shape_class` share a search, and those with the same `exact` text share a check too."""

    def __init__(self, arguments: Mapping[str, Any], ignored: Container[str]) -> None:
        self._ignored, self._signature, self._names = ignored, Signature(Assumptions()), itertools.count()
        self._key: list[str] = []
        self._classes: list[str] = []
        self._exact: list[str] = []
        self._pointers: dict[str, int] = {}
        self.devices: set[str] = set()
        self.integers: dict[str, int] = {}
        for name in sorted(arguments):
            leaves(arguments[name], name)  # which refuses endless nesting
            self._add(arguments[name], f"p{list(arguments).index(name)}", name)
        self._count, starts = len(arguments), list(self._pointers.values())
        self.shape_class = ", ".join(self._classes)
        self.layouts = f"{self._exact} {[starts.index(start) for start in starts]}"
        self.exact = f"{self.layouts} {self.integers}"

    def _note(self, path: str, coarse: str, exact: str = "") -> None:
        self._classes.append(f"{path}={coarse}")
        self._exact.append(exact)

    def _add(self, thing: Any, python: str, path: str) -> None:
        signature, variable = self._signature, f"a{next(self._names)}"
        signature.let(variable, python)
        if _is_array(thing) and self._add_array(thing, variable, path):
            return
        parts = _parts(thing)
        if is_named(path, self._ignored):
            return
        signature.require(f"type({variable}) is {signature.name(type(thing))}")
        if parts is not None:
            has_items = isinstance(thing, tuple | list | dict)
            if has_items:
                signature.require(f"len({variable}) == {len(parts)}")
            else:
                self._note(path, type(thing).__name__)
            for key, part in parts.items():
                access = ("{}[{}]" if has_items else "getattr({}, {})").format(variable, signature.name(key))
                self._add(part, access, _path(thing, path, key))
        elif type(thing) is int or isinstance(thing, np.integer):
            self._key.append(variable)
            self.integers[path] = int(thing)
            self._classes.append(f"{path}={_rounded(int(thing))}")
        elif thing is None or isinstance(thing, bool | np.bool_ | str | enum.Enum) or as_dtype(thing):
            self._key.append(variable)
            self._note(path, label(thing))
        elif callable(thing):
            signature.require(f"{variable} is {signature.name(thing)} or same({variable}, {signature.name(thing)})")
            self._note(path, f"{label(thing)} {Fingerprint(thing).digest}")
        elif _is_array(thing) and hasattr(thing, "shape"):  # such as records, whose fields a kernel can take
            self._key.append(f"{variable}.shape")
            self._note(path, f"array{[_rounded(n) for n in thing.shape]}", str(thing.shape))
        else:
            self._note(path, type(thing).__name__)

    def _add_array(self, thing: Any, variable: str, path: str) -> bool:
        try:
            reader = arrays.read(thing, variable, self._signature)
        except (TypeError, ValueError, BufferError):
            return False
        assert reader
        x, pointer = reader.array, f"{variable}_pointer"
        self._signature.let(pointer, reader.pointer.format(variable))
        self._key += f"{variable}.shape", reader.strides.format(variable), f"{pointer} & 15"
        self._pointers[pointer] = x.pointer
        self.devices.add(x.device)
        coarse = f"{x.dtype}{[_rounded(n) for n in x.shape]}{_order(x)}"
        self._note(path, coarse, f"{x.shape} {x.strides} {x.pointer & 15}")
        return True

    def keyer(self) -> Callable[..., Hashable]:
        """A function of the arguments that gives None if they are of other types, and else stands for `exact`."""
        pointers, signature = list(self._pointers), self._signature
        pairs = [f"{a} == {b}" for a, b in itertools.combinations(pointers, 2)]
        aliases = pairs if len(pointers) <= 5 else [f"len({{{', '.join(pointers)}}})"]
        head = f"def key({', '.join(f'p{k}' for k in range(self._count))}):"
        steps = [*signature.lines, f"return (0, {', '.join([*self._key, *aliases])})"]
        return defined([head, *tried(steps, ())], dict(signature.objects))
