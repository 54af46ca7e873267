"""`export`: from example calls to the variants that serve them and others like them."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .. import __version__
from ..ir.source import CompileError
from ..jit.arguments import is_const
from ..jit.kernel import Kernel
from ..jit.shapes import Grid, Over
from ..runtime.devices import get_target
from ..runtime.files import write_whole
from . import files, natives, records
from .calls import with_default
from .chips import chip_of
from .generality import Serves
from .variants import Example, Exported

Call = Sequence[Any] | functools.partial[Any]


def export(
    path: str | os.PathLike[str],
    examples: Iterable[Call] | Mapping[str, Iterable[Call]],
    targets: str | Iterable[str],
    *,
    general: bool = True,
) -> None:
    """Compile kernels for `targets`, with no need for the devices, into a file for `cb.load`.

    An example is `(kernel[launch], *args)`, or a `functools.partial` of that. A dict of lists of them names the
    kernels. If `path` ends in `.h`, it becomes a C header, with source beside it for a program to build.
    `general=False` leaves out the variants that serve calls unlike the examples.
    """
    path, kernels = os.fspath(path), _by_name(examples)
    names = {str(name): chip_of(get_target(str(name))) for name in ([targets] if isinstance(targets, str) else targets)}
    chips = {chip: name for name, chip in names.items()}
    if not chips:
        raise ValueError("`cb.export` needs a target, such as 'cpu' or 'cuda:sm_90a'")
    if path.endswith(".h"):
        from .c import write_sources

        if len(chips) > 1:
            raise ValueError(f"a header is for one target, not {len(chips)}: export each under a name of its own")
        [target] = chips.values()
        return write_sources(path, target, {name: _compile(each, target, 0, general) for name, each in kernels.items()})
    made = []
    for name, each in kernels.items():
        compiled = [pair for k, target in enumerate(chips.values()) for pair in _compile(each, target, k, general)]
        variants = tuple(record._replace(code=variant.binary) for record, variant in compiled)
        made.append(records.Kernel(name, _parameters(each[0].kernel), variants))
    contents = records.Contents(__version__, tuple(chips), tuple(made), tuple(natives.build(list(chips))))
    write_whole(path, files.encode(contents))


def _example(call: Call) -> Example:
    launch, args, kwargs = None, tuple[Any, ...](), dict[str, Any]()
    if isinstance(call, functools.partial):
        launch, args, kwargs = call.func, call.args, call.keywords
    elif isinstance(call, tuple | list) and call:
        launch, args = call[0], tuple(call[1:])
    kernel, shape = getattr(launch, "kernel", None), getattr(launch, "shape", None)
    if not isinstance(kernel, Kernel) or not isinstance(shape, Over | Grid):
        given = f"one that starts with {launch!r:.80}" if launch is not None else f"a {type(call).__name__}"
        raise TypeError(
            f"`cb.export` takes a list of examples, each a tuple such as `(kernel[cb.over(n)], x, out)`, not {given}"
        )
    if shape.is_empty:
        raise ValueError(f"an example of kernel {kernel.function.__name__} has the empty launch {shape}: enlarge it")
    return Example(kernel, shape, kernel.bind(args, kwargs))


def _by_name(examples: Iterable[Call] | Mapping[str, Iterable[Call]]) -> dict[str, list[Example]]:
    kernels: dict[str, list[Example]] = {}
    if isinstance(examples, Mapping):
        kernels = {name: list(map(_example, calls)) for name, calls in examples.items()}
    else:
        for example in map(_example, examples):
            kernels.setdefault(example.kernel.function.__name__, []).append(example)
    if not kernels or not all(kernels.values()):
        raise ValueError("`cb.export` needs a kernel, and an example call of each")
    for name, each in kernels.items():
        if not isinstance(name, str):
            raise TypeError(f"a kernel's name is a string, not {name!r}")
        if any(example.kernel is not each[0].kernel for example in each):
            raise ValueError(
                f"two kernels are named {name!r}: pass a dict, with each one's examples under its own name"
            )
    return kernels


def _parameters(kernel: Kernel) -> tuple[records.Parameter, ...]:
    found = []
    for each in inspect.signature(kernel.function, follow_wrapped=False).parameters.values():
        parameter = records.Parameter(each.name, each.kind.name)  # type: ignore[arg-type]
        const = is_const(each.annotation, kernel.function.__globals__)
        found.append(parameter if each.default is each.empty else with_default(parameter, each.default, const))
    return tuple(found)


def _compile(examples: list[Example], target: str, chip: int, general: bool) -> list[tuple[records.Variant, Exported]]:
    """One kernel's variants, in the order in which a call is to try them."""
    try:
        quick = [Exported(example, target, Serves.EXAMPLE) for example in examples]
    except CompileError as error:
        error.__traceback__ = None
        raise
    pairs = [(variant.record(chip), variant) for variant in quick]
    _check_told_apart(pairs)

    def served(pair: tuple[records.Variant, Exported]) -> int:
        return sum(own[:3] == pair[0][:3] and variant.passes(pair[0].guards) for own, variant in pairs)

    found = sorted(pairs, key=served)  # so that each example gets the code that was made for it
    others: list[Exported] = []
    for example, first in zip(examples, quick, strict=True) if general else ():
        others += _general(example, target, first.sees_layouts)
    found += [(variant.record(chip), variant) for variant in sorted(others, key=lambda variant: variant.serves)]
    kept: list[tuple[records.Variant, Exported]] = []
    for record, variant in found:
        if not any(earlier[:3] == record[:3] and set(earlier.guards) <= set(record.guards) for earlier, _ in kept):
            kept.append((record, variant))
    return kept


def _general(example: Example, target: str, sees_layouts: bool) -> list[Exported]:
    """One that the compiler refuses is for calls that the kernel cannot take."""

    def attempt(serves: Serves, residue: int | None = None) -> list[Exported]:
        with contextlib.suppress(CompileError, ValueError):
            return [Exported(example, target, serves, residue)]
        return []

    if sees_layouts:  # so it is another kernel for each width that the lengths allow
        return [variant for residue in (8, 4, 2, 1, 0, None) for variant in attempt(Serves.LAYOUT, residue)]
    if not (contiguous := attempt(Serves.CONTIGUOUS)):
        return attempt(Serves.LAYOUT)
    rest = Serves.RAGGED, Serves.RESHAPED, Serves.STRIDED, Serves.UNALIGNED
    return contiguous + [variant for serves in rest for variant in attempt(serves)]


def _check_told_apart(pairs: list[tuple[records.Variant, Exported]]) -> None:
    """A class is known by its name alone."""
    seen: dict[tuple[records.Argument, ...], list[type | None]] = {}
    for record, variant in pairs:
        earlier = seen.setdefault(record.arguments, variant.classes)
        for argument, a, b in zip(record.arguments, earlier, variant.classes, strict=True):
            if a is not b and (argument.kind == "container" or argument.type.startswith("class ")):
                raise ValueError(f"two examples pass classes of one name as `{argument.path}`: rename one")
