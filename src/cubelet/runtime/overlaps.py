"""Which arrays share memory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

from .array import Array

K = TypeVar("K")


def bounds(x: Array) -> tuple[int, int]:
    """The addresses that it spans."""
    start, end = x.extent
    return x.pointer + start, x.pointer + end


def overlapping(arrays: Mapping[K, Array]) -> list[tuple[int, int, list[K]]]:
    """Each range of one device's addresses that some of them cover, and which those are, from the lowest."""
    found: list[tuple[int, int, list[K]]] = []
    places = {key: (x.device, *bounds(x)) for key, x in arrays.items() if x.size}
    for key in sorted(places, key=places.__getitem__):
        (device, start, end), keys = places[key], [key]
        if found and start < found[-1][1] and arrays[found[-1][2][0]].device == device:
            start, reach, before = found.pop()
            end, keys = max(end, reach), before + keys
        found.append((start, end, keys))
    return found
