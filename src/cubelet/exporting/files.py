"""Writes and reads the file: a header, the records as JSON, the machine code, and a checksum of them all."""

from __future__ import annotations

import functools
import hashlib
import json
import struct
import types
import typing
from typing import Any

from ..ir.types import DTYPES
from . import formulas
from .records import LOG, Argument, Contents, Field, Variant

VERSION = 1
TYPES = {type.name: type for type in DTYPES}
_MAGIC = b"\x89cubelet"
_HEADER = struct.Struct("<8sQQQ")  # the magic, the version, and the bytes in the whole file and in its JSON
_CHECKSUM = 32


def encode(contents: Contents) -> bytes:
    code, places = bytearray(), dict[bytes, int]()

    def plain(thing: Any) -> Any:
        if isinstance(thing, bytes):
            if places.setdefault(thing, len(code)) == len(code):
                code.extend(thing)
            return [places[thing], len(thing)]
        if hasattr(thing, "_asdict"):
            return {name: plain(part) for name, part in thing._asdict().items()}
        return list(map(plain, thing)) if isinstance(thing, tuple) else thing

    text = json.dumps(plain(contents), separators=(",", ":")).encode()
    data = _HEADER.pack(_MAGIC, VERSION, _HEADER.size + len(text) + len(code) + _CHECKSUM, len(text)) + text + code
    return data + hashlib.sha256(data).digest()


def decode(data: bytes, name: str) -> Contents:
    """Raises a `ValueError` that has the file's `name`, unless all of it is in order."""
    if not _MAGIC.startswith(data[: len(_MAGIC)]):
        raise ValueError(f"{name} is damaged, or is not from `cb.export`: it does not begin as those files do")
    _, version, size, text_size = _HEADER.unpack_from(data.ljust(_HEADER.size, b"\0"))
    if len(data) < _HEADER.size or size != len(data):
        due = size if len(data) >= _HEADER.size else "more"
        raise ValueError(f"{name} is damaged: it has {len(data)} bytes, and should have {due}. Copy or export it again")
    if hashlib.sha256(data[:-_CHECKSUM]).digest() != data[-_CHECKSUM:]:
        raise ValueError(f"{name} is damaged: its contents do not match its checksum. Copy or export it again")
    if version != VERSION:
        raise ValueError(
            f"{name} is in version {version} of the format, and this cubelet reads only version {VERSION}: "
            "upgrade cubelet, or export it again with this one"
        )
    end = _HEADER.size + text_size
    try:
        contents: Contents = _typed(json.loads(data[_HEADER.size : end]), Contents, data[end:-_CHECKSUM])
        for kernel in contents.kernels:
            for parameter in kernel.parameters:
                _check_types(parameter.default)
            for variant in kernel.variants:
                check(variant, len(contents.chips))
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"{name} is not as `cb.export` wrote it: {error}") from None
    return contents


_hints = functools.cache(typing.get_type_hints)


def _typed(thing: Any, hint: Any, code: bytes) -> Any:
    """JSON as the record that a type hint describes."""
    form, parts = typing.get_origin(hint), typing.get_args(hint)
    if type(thing) is hint or (form is typing.Literal and thing in parts):
        return thing
    if form is types.UnionType:  # of text and a record
        return _typed(thing, parts[isinstance(thing, dict)], code)
    if form is tuple and isinstance(thing, list):
        hints = [parts[0]] * len(thing) if parts[-1] is ... else parts
        return tuple(_typed(part, each, code) for part, each in zip(thing, hints, strict=True))
    if hasattr(hint, "_fields") and isinstance(thing, dict):
        return hint(**{name: _typed(thing[name], each, code) for name, each in _hints(hint).items() if name in thing})
    if hint is bytes:
        start, size = _typed(thing, tuple[int, int], code)
        if 0 <= start <= start + size <= len(code):
            return code[start : start + size]
    raise ValueError(f"{repr(thing)[:80]} is not a valid {getattr(hint, '__name__', hint)}")


def _check_types(typed: tuple[Any, ...]) -> None:
    for each in typed:
        is_number = isinstance(each, Argument) and each.kind == "number"
        is_typed = not isinstance(each, Argument) or each.kind in ("array", "number")
        if is_typed and each.type not in TYPES and not (is_number and each.type in ("int", "float")):
            raise ValueError(f"there is no type {each.type!r}")


def check(variant: Variant, chips: int) -> None:
    """Whatever of a variant will be part of a launcher's Python, or an index."""
    arrays = {k for k, each in enumerate(variant.arguments) if each.kind == "array"}
    if not (0 <= variant.chip < chips and arrays.issuperset({*variant.pointers, *variant.written} - {LOG})):
        raise ValueError("a variant names a chip or an array that there is not")
    if max([variant.launch.rank, *(variant.arguments[k].length for k in arrays)]) > 64:
        raise ValueError("a variant has too many axes")
    fields = [part for each in (*variant.faults, *variant.prints) for part in each.parts if isinstance(part, Field)]
    _check_types((*variant.arguments, *variant.values, *fields))
    variables = variant.variables()
    for formula in variant.formulas():
        formulas.parse(formula, variables)
