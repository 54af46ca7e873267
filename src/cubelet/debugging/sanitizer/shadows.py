"""The memory that the routines work on in one launch: shadows of its arrays, and a state for each thread."""

from __future__ import annotations

import contextlib
import math
import mmap
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...ir.nodes import Buffer
from ...runtime.array import Array
from ...runtime.overlaps import overlapping
from .blanks import Blanks
from .probes import Probes
from .routines import state
from .sites import records

Words = np.ndarray[Any, np.dtype[np.int64]]
_ROOM = 63 - state.TIME_SHIFT  # bits, for a cube's position and a time
_LEAST_TIME_BITS = 8
_MOST_KEPT = 1 << 28  # bytes
_USUAL_STATE = state.size + (1 << 20)  # words
# From the latest launches, since new pages cost more than clearing does.
_spare: list[Words] = []
_spare_states: list[Words] = []


def _zeros(count: int) -> Words:
    with contextlib.suppress(IndexError):
        while count:
            if len(words := _spare.pop()) >= count:
                words[:count] = 0
                return words[:count]
    return np.zeros(count, np.int64)


def _state(size: int) -> Words:
    """It is large, but only the pages that are touched cost anything. One that has been used goes on with its time."""
    with contextlib.suppress(IndexError):
        if size <= _USUAL_STATE:
            words = _spare_states.pop()
            words[: state.UNITS] = words[state.size : size] = 0
            words[state.ZERO], words[state.UNWRITTEN_READS] = words[state.NOW], 0
            return words
    return np.frombuffer(mmap.mmap(-1, 8 * max(size, _USUAL_STATE), access=mmap.ACCESS_COPY), np.int64)


class Shadows:
    def __init__(self, probes: Probes, arrays: Mapping[Buffer, Array], cubes: int) -> None:
        """The `arrays` are at their own addresses, on any device."""
        if (time_bits := _ROOM - cubes.bit_length()) < _LEAST_TIME_BITS:
            raise ValueError(f"the sanitizer can follow fewer than {1 << _ROOM - _LEAST_TIME_BITS} cubes in a launch")
        self.probes, self.cube_shift, self.states = probes, state.TIME_SHIFT + time_bits, list[Words]()
        self._records = np.zeros((len(probes.sites), state.SITE_WORDS), np.int64)
        for number, record in probes.shared_records().items():
            self._records[number] = record
        self._is_outside = np.zeros(len(probes.sites), bool)  # whether a site's origin is an address, in words
        self._origins = np.zeros(cubes + 1 if probes.joins_clusters else 0, np.int64)
        self._layers: list[tuple[Words, Blanks]] = []
        for start, end, buffers in overlapping(arrays):
            self._shadow(start, end, {buffer: arrays[buffer] for buffer in buffers})

    def _shadow(self, start: int, end: int, arrays: Mapping[Buffer, Array]) -> None:
        """Arguments that overlap have one between them."""
        own = {k: (x, arrays[x.buffer]) for k, x in enumerate(self.probes.sites) if x.buffer and x.buffer in arrays}
        if not own:
            return
        sites, pointers = [site for site, _ in own.values()], [array.pointer for _, array in own.values()]
        grain = math.gcd(start, end, *pointers, *(site.grain for site in sites))
        cells, blanks = (end - start) // grain, Blanks(next(iter(arrays.values())).device, start, end, grain)
        found = np.array(records(sites, [(at - start) // grain for at in pointers], cells, grain, bool(blanks)))
        depth = int(found[:, state.TESTS].max()).bit_length()
        depth = depth if self.probes.ordering.isdisjoint(arrays) else state.RELEASED + 1
        layers = _zeros(depth * cells).reshape(depth, cells)
        if depth:
            blanks.mark(layers[state.WRITER])
            self._layers.append((layers, blanks))
        found[:, state.ORIGIN] += layers.ctypes.data // 8
        self._records[list(own)], self._is_outside[list(own)] = found, True

    def new_state(self) -> int:
        """Its address."""
        probes, words = self.probes, _state(self.probes.size)
        words[state.WAITING :][: state.ROW * probes.takes_turns] = 0
        address, table = words.ctypes.data, words[state.SITES :][: self._records.size].reshape(self._records.shape)
        table[:] = self._records
        table[self._is_outside, state.ORIGIN] -= address // 8
        words[state.UNITS], words[state.RANKS] = probes.units, probes.ranks
        words[state.CUBE_SHIFT], words[state.HAS_HISTORY] = self.cube_shift, probes.has_history
        words[state.ORIGINS] = (self._origins.ctypes.data - address) // 8 if self._origins.size else 0
        self.states.append(words)
        return address

    def finish(self) -> None:
        """Once they have been read."""
        _spare_states.extend(words for words in self.states if len(words) == _USUAL_STATE)
        for layers, blanks in self._layers:
            blanks.update(layers[state.WRITER])
        blocks: list[Any] = [layers.base for layers, _ in reversed(self._layers)]
        if blocks and sum(block.nbytes for block in blocks) <= _MOST_KEPT:
            _spare[:] = blocks
