"""The Python around a launch that keeps it in step with its arrays' libraries: their streams, and torch's autograd."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..runtime import faults, ordering, watching
from ..runtime.array import Array
from ..runtime.device import Device
from ..runtime.foreign import Borrowed
from .arrays import Reader

Use = tuple[Reader, str, bool]  # an array, its variable, and whether it is written
RAISING = "for flag, _ in pending:", " if flag: raise_pending()"  # an earlier launch's fault, with a frame's objects


class Frame(NamedTuple):
    opening: list[str]  # sets `stream`
    may_join: bool  # whether it sets `streams` too, of which there may be several
    objects: dict[str, Any]

    def around(self, lines: Sequence[str]) -> list[str]:
        joining, leaving = ([f"if len(streams) > 1: {step}(streams)"] * self.may_join for step in ("join", "leave"))
        return [*self.opening, *joining, *lines, *leaving]


def listed(variables: Iterable[str]) -> str:
    return f"({''.join(f'{variable}, ' for variable in variables)})"


def read_and_written(uses: Sequence[Use]) -> str:
    return ", ".join(listed(x for _, x, is_written in uses if is_written is writes) for writes in (False, True))


def frame(device: Device, uses: Sequence[Use], writer: str, allocates: bool = False) -> Frame:
    """`writer` names the launch in an error. It `allocates` if its results are new arrays of cubelet's."""
    opening, may_join, objects = _streams(device, uses, allocates)
    objects |= {"watchers": watching.watchers, "watcher": watching.watcher, "hold": watching.hold, "writer": writer}
    objects |= {"pending": faults.pending, "raise_pending": faults.raise_pending}
    written = [(reader, x) for reader, x, is_written in uses if is_written]
    opening += [f"{x}.note_write(writer)" for reader, x in written if reader.kind is Borrowed]
    if tensors := {x: reader.array.dtype for reader, x in written if reader.is_tensor}:
        from ..runtime.autograd import cut_history

        objects |= {"bump_versions": sys.modules["torch"]._C._increment_version, "cut_history": cut_history}
        opening += [f"bump_versions({listed(tensors)})"]
        opening += [f"if {x}.requires_grad: cut_history({x}, writer)" for x, type in tensors.items() if type.is_float]
    return Frame(opening, may_join, objects)


def _streams(device: Device, uses: Sequence[Use], allocates: bool) -> Frame:
    if not device.has_streams:
        return Frame(["stream = 0"], False, {})
    theirs = list(dict.fromkeys(reader.stream for reader, _, _ in uses if reader.stream))
    ours = [use for use in uses if not use[0].stream]
    if len(theirs) == 1 and not ours:
        return Frame([f"stream = {theirs[0]}"], False, {})
    steps = ordering.claim, ordering.concerned, ordering.join, ordering.leave
    objects: dict[str, Any] = {step.__name__: functools.partial(step, device) for step in steps}
    if not theirs and all(reader.kind is Array for reader, _, _ in ours):
        opening = [f"stream = claim({read_and_written(ours)}) if streams_in_use else 0"]
        return Frame(opening, False, objects | {"streams_in_use": ordering.in_use})
    opening = [f"streams = concerned({listed(theirs)}, {read_and_written(ours)}, {allocates})", "stream = streams[0]"]
    return Frame(opening, True, objects)
