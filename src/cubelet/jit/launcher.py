"""Writes the Python function that tests a call against one variant, and launches it."""

from __future__ import annotations

import functools
import inspect
import itertools
import re
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

from ..frontend.reads import Reads
from ..ir.source import Message
from ..runtime import faults
from ..runtime.device import Call, Device, Start
from . import uses
from .arguments import Arguments
from .signature import defined, tried

if TYPE_CHECKING:
    from .memo import Memo

CALLS_FOR_A_MEMO = 200  # a launcher hands every so many of its calls to be repeated natively
_Kind = inspect.Parameter
_STARS: dict[object, str] = {_Kind.VAR_POSITIONAL: "*", _Kind.VAR_KEYWORD: "**"}


class Prepared(NamedTuple):
    """A launch with all fixed but its stream and addresses, which must keep their alignment and overlaps."""

    start: Callable[..., None]  # takes the stream, and then the addresses
    arrays: tuple[Any, ...]  # and then each `Late`
    is_current: Callable[[], bool] | None  # whether what the compiler read is unchanged
    accepts: Callable[..., bool] | None  # whether the guards hold for these values of the `Late` numbers


class Reporter:
    """Hands a launch to the thread's watcher."""

    def __init__(
        self,
        name: str,
        parameters: Sequence[inspect.Parameter],
        arguments: Arguments,
        device: Device,
        call: Call,
        prints: Sequence[Message],
        variant: Any,
    ) -> None:
        self.name, self.parameters = name, [each.name for each in parameters]
        self.arguments, self.device, self.call, self.prints, self.variant = arguments, device, call, prints, variant

    def __call__(self, shape: Any, given: Sequence[Any], pointers: Sequence[int], stream: int, values: Any) -> None:
        from .reports import Launched

        start = self.call.freeze(values)
        start = functools.partial(self._printing, start) if self.prints else start
        Launched(self, shape, given, pointers, stream, start).submit()

    def _printing(self, start: Start, stream: int) -> None:
        with faults.printing(self.device, self.prints, stream):
            start(stream)


def write_launcher(
    function: FunctionType,
    parameters: Sequence[inspect.Parameter],
    arguments: Arguments,
    reads: Reads,
    device: Device,
    call: Call,
    prints: Sequence[Message],
    prepares: bool,
    variant: Any,
) -> Callable[..., Any]:
    """A function of a launch and the kernel's arguments. It hands those that it is not for to `launch.miss`."""
    signature, guards = arguments.signature, list(arguments.assumptions.guards)
    writer = f"kernel {function.__name__}"
    frame = uses.frame(device, arguments.uses(), writer)
    objects = signature.objects | reads.objects | call.objects | frame.objects
    objects |= {
        "multiprocessors": device.multiprocessors,
        "report": Reporter(function.__name__, parameters, arguments, device, call, prints, variant),
    }
    declared, passed = _parameter_lists(parameters, objects)
    start = call.lines
    if prints:
        objects |= {"log_pointer": faults.log_memory(device).pointer}
        objects |= {"printing": functools.partial(faults.printing, device, prints)}
        start = ["with printing(stream):", *(f" {line}" for line in start)]
    addresses = [f"{each.variable}_pointer" for each in arguments.arrays]
    example = f"shape, {uses.listed(f'p{k}' for k in range(len(parameters)))}"

    def unless_watched(lines: Sequence[str], example: str, *first: str) -> list[str]:
        watched = "; ".join([*first, f"report({example}, {uses.listed(addresses)}, stream, values)"])
        choice = f"if watchers and watcher(): {watched}", "else:"
        return [*call.before, f"values = {call.values}", *choice, *(f" {line}" for line in lines)]

    if prepares:
        objects |= {"Prepared": Prepared, "is_current": reads.test()}
        given = uses.listed([*(each.variable for each in arguments.arrays), *arguments.late.values()])
        late = [f"({guard})" for guard in guards if arguments.late.keys() & re.findall(r"\w+", guard)]
        accepts = f"lambda {', '.join(arguments.late)}: {' and '.join(late)}" if late else "None"
        start = [
            f"example = {example}",
            f"def start(stream, {', '.join([*addresses, *arguments.late])}):",
            *(f" {line}" for line in unless_watched(start, "*example")),
            f"return Prepared(start, {given}, is_current, {accepts})",
        ]
    else:
        if not prints and call.is_repeatable:
            is_flat = not arguments.unpacking and all(each.kind <= _Kind.POSITIONAL_OR_KEYWORD for each in parameters)
            defaults = (function.__defaults__ or ()) if is_flat else None
            front = functools.partial(_write_front, function, parameters, arguments)

            def memoise(*launch: Any) -> Memo | None:
                from .memo import Memoiser  # which a short program never needs

                return Memoiser(device, call, arguments, guards, list(reads.guards), objects, defaults, front)(*launch)

            objects |= {"memoise": memoise, "calls": itertools.count(1)}
            is_due = "len(streams) == 1 and " * frame.may_join + f"not next(calls) % {CALLS_FOR_A_MEMO}"
            start = [
                *start,
                f"if {is_due}: launch.remember(memoise, {uses.listed(arguments.leaves.values())}, values)",
            ]
        hold = f"hold({uses.read_and_written(arguments.uses())})"
        start = frame.around(unless_watched(start, example, hold))
    tests = [f"if not ({guard}): break" for guard in (*guards, *reads.guards)]
    used = set(re.findall(r"\w+", " ".join([*tests, *start])))
    extras = [f"{name} = {python}" for name, python in signature.extras.items() if name in used]
    steps = ["shape = launch.shape", *signature.lines, *extras, *tests]
    body = tried(steps, [*uses.RAISING, *start, "return None"])
    lines = [f"def launch(launch, {declared}):", *body, f" return launch.miss({passed})"]
    return _with_users_names(defined(lines, objects), function, parameters)


def _write_front(
    function: FunctionType, parameters: Sequence[inspect.Parameter], arguments: Arguments, objects: dict[str, Any]
) -> FunctionType:
    """Binds a call's keywords and takes its containers apart, for a memo."""
    declared, passed = _parameter_lists(parameters, objects)
    steps = [*arguments.unpacking, f"leaves = {uses.listed(arguments.leaves.values())}"]
    body = tried(steps, ["if native(*leaves) is None: return None", "break"])
    lines = [f"def front(otherwise, {declared}):", *body, f" return otherwise({passed})"]
    return _with_users_names(defined(lines, objects), function, parameters)


def _parameter_lists(parameters: Sequence[inspect.Parameter], objects: dict[str, Any]) -> tuple[str, str]:
    """The kernel's parameters, named `p0`, `p1`, ..., as they are declared and as they are passed on."""
    declared, passed, previous = ["/"], [], None
    for k, parameter in enumerate(parameters):
        stars = _STARS.get(parameter.kind, "")
        if parameter.kind is _Kind.KEYWORD_ONLY:
            declared += ["*"] * (previous not in (_Kind.KEYWORD_ONLY, _Kind.VAR_POSITIONAL))
            objects[f"keyword{k}"] = parameter.name
        declared.insert(k if parameter.kind is _Kind.POSITIONAL_ONLY else len(declared), f"{stars}p{k}")
        passed.append(f"**{{keyword{k}: p{k}}}" if parameter.kind is _Kind.KEYWORD_ONLY else f"{stars}p{k}")
        previous = parameter.kind
    return ", ".join(declared), ", ".join(passed)


def _with_users_names(
    launcher: FunctionType, function: FunctionType, parameters: Sequence[inspect.Parameter]
) -> FunctionType:
    """Renames the parameters, so that Python itself binds keywords and defaults."""
    names = {f"p{k}": parameter.name for k, parameter in enumerate(parameters)}
    variables = tuple(names.get(each, f".{each}") for each in launcher.__code__.co_varnames)
    launcher.__code__ = launcher.__code__.replace(co_varnames=variables)
    launcher.__defaults__, launcher.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    launcher.__qualname__ = function.__name__
    return launcher
