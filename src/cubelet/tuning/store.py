"""Where results are kept: in memory, in the disk cache, and in files that can be shipped."""

from __future__ import annotations

import contextlib
import json
import os
from typing import Any, NamedTuple

from ..jit import hooks
from ..runtime import cache
from ..runtime.files import write_whole

FORMAT, VERSION = "cubelet tuning", 1
_MOST_CHECKS = 1024  # in one result; the oldest go first


class Key(NamedTuple):
    function: str
    code: str
    device: str
    arguments: str  # their shape class


class Check(NamedTuple):
    """That a candidate was right for one exact call, with digests of what it then launched."""

    candidate: str
    code: str
    shapes: str


class Result(NamedTuple):
    microseconds: dict[str, float]  # by candidate
    checked: dict[str, Check]  # by a digest of the call


_known: dict[Key, Result] = {}  # found or loaded by this process. These come before the disk's.


def _encoded(key: Key, result: Result) -> dict[str, Any]:
    checked = {call: " ".join([check.code, check.shapes, check.candidate]) for call, check in result.checked.items()}
    return {**key._asdict(), "microseconds": result.microseconds, "checked": checked}


def _decoded(entry: Any) -> tuple[Key, Result]:
    def field(name: str, kind: type, default: Any = None) -> Any:
        if not isinstance(entry, dict) or not isinstance(value := entry.get(name, default), kind):
            raise ValueError(f"has no {'text' if kind is str else 'object'} for `{name}`")
        return value

    key, times, checks = Key(*(field(name, str) for name in Key._fields)), field("microseconds", dict), {}
    if not times or not all(type(time) in (int, float) and 0 < time < 1e300 for time in times.values()):
        raise ValueError("needs a positive number for each candidate in `microseconds`")
    for call, text in field("checked", dict, {}).items():
        if not isinstance(text, str) or text.count(" ") < 2:
            raise ValueError("needs two digests and a candidate for each call in `checked`")
        code, shapes, candidate = text.split(" ", 2)
        checks[call] = Check(candidate, code, shapes)
    return key, Result(times, checks)


def _file(key: Key) -> str:
    return f"{cache.TUNING}/{cache.name_for([str(VERSION), *key])}"


def _read(name: str) -> dict[Key, Result]:
    try:
        return dict([_decoded(json.loads(cache.use(name) or b""))])
    except ValueError:
        return {}


def find(key: Key) -> Result | None:
    return _known.get(key) or _read(_file(key)).get(key)


def keep(key: Key, microseconds: dict[str, float], call: str, check: Check) -> None:
    """Processes that race may lose each other's checks, which are then made again."""
    checked: dict[str, Check] = {}
    for older in filter(None, [_read(_file(key)).get(key), _known.get(key)]):
        checked |= older.checked if older.microseconds == microseconds else {}
    _known[key] = result = Result(microseconds, dict([*checked.items(), (call, check)][-_MOST_CHECKS:]))
    cache.write(_file(key), json.dumps(_encoded(key, result)).encode())


def forget_decisions() -> None:
    for forget in hooks.forgetters:
        forget()


def save(path: str | os.PathLike[str], *functions: Any) -> int:
    """Write the results in the cache and in this process to a file: all, or those of these functions. Counts them."""
    results: dict[Key, Result] = {}
    with contextlib.suppress(OSError):
        for name in os.listdir(os.path.join(cache.directory(), cache.TUNING)):
            results |= _read(f"{cache.TUNING}/{name}")
    if not all(hasattr(function, "__qualname__") for function in functions):
        raise TypeError("`save` takes a path, and then tuned functions or functions of `cb.ops`")
    names = {function.__qualname__ for function in functions}
    entries = [_encoded(*item) for item in sorted((results | _known).items()) if not names or item[0].function in names]
    text = json.dumps({"format": FORMAT, "version": VERSION, "results": entries}, indent=1)
    write_whole(os.fspath(path), f"{text}\n".encode())
    return len(entries)


def load(path: str | os.PathLike[str]) -> int:
    """Use the results in a file that `save` wrote, in this process. Counts them. A faulty file changes nothing."""
    with open(os.fspath(path), "rb") as file:
        data = file.read()

    def refusal(cause: str, fix: str = "write it again with `cb.tuning.save`") -> ValueError:
        return ValueError(f"{os.fspath(path)} {cause}: {fix}")

    try:
        document = json.loads(data)  # which sees to the encoding and its mark
    except (ValueError, RecursionError) as error:
        raise refusal(f"is damaged ({error})") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise refusal("is not a file of cubelet's tuning results", "write one with `cb.tuning.save`")
    version, entries, results = document.get("version"), document.get("results"), {}
    if type(version) is int and version > VERSION:
        raise refusal(f"has version {version} of the format, and this cubelet reads {VERSION}", "upgrade cubelet")
    if type(version) is not int or version < 1 or not isinstance(entries, list):
        raise refusal("is damaged (it needs a `version` and a list of `results`)")
    for k, entry in enumerate(entries, 1):
        try:
            key, results[key] = _decoded(entry)
        except ValueError as error:
            raise refusal(f"is damaged (result {k} {error})") from None
    _known.update(results)
    forget_decisions()
    return len(results)
