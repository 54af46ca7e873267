"""Runs a case on a device, and says how the result differs from the evaluator's."""

import contextlib
import ctypes
import io
import linecache
import math
import mmap
import os
import traceback
from typing import NamedTuple
from unittest import mock

import numpy as np

import cubelet as cb
from cubelet.runtime import cache

from .cases import Array, Chip
from .reference import canonical

# The sizes from which a schedule pays, and the ones that an eager case has instead.
_THRESHOLDS = {
    "cubelet.lower.atomics.deferred._worth_copying": lambda *_: 1 << 20,
    "cubelet.lower.gpu.blocks._FEWEST_UNITS": 8,
    "cubelet.lower.gpu.coarsen._MANY_UNITS": 1,
    "cubelet.lower.gpu.coarsen._CUBES": 2,
    "cubelet.lower.gpu.layout._LONG_ROW": 128,
    "cubelet.lower.cpu.schedule._LONG_SIDE": 8,
    "cubelet.lower.cpu.schedule._MANY": 8,
    "cubelet.lower.cpu.schedule._MANY_ROWS": 8,
    "cubelet.lower.cpu.streams._LARGE": 64,
    "cubelet.lower.cpu.streams._LONG_ROW": 30,
    "cubelet.runtime.cpu.device._WORK_FOR_A_TASK": 1,
}


class Mismatch(NamedTuple):
    kind: str  # which shrinking keeps
    detail: str


def chip_of(runner):
    return Chip(runner.lanes, "f64" in runner.target.features, "atomics64" in runner.target.features)


@contextlib.contextmanager
def defined(source, **names):
    """The function `kernel` of this text, for as long as the text can be found."""
    file = f"<fuzzing {hash(source)}>"
    names |= {"cb": cb, "math": math, "np": np, "__name__": "generated"}
    names |= {name: getattr(cb, name) for name in ("absolute", "atomic", "cube", "plane", "unit")}
    with mock.patch.dict(linecache.cache, {file: (len(source), None, source.splitlines(keepends=True), file)}):
        exec(compile(source, file, "exec"), names)
        yield names["kernel"]


def _fenced_copy(memory):
    """One of its ends is at a page that cannot be touched, so that a stray read ends the process."""
    page, size = mmap.PAGESIZE, -(-len(memory) // mmap.PAGESIZE) * mmap.PAGESIZE
    block = np.frombuffer(mmap.mmap(-1, size + 2 * page), "u1")
    for fence in (block[:page], block[-page:]):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), ctypes.c_size_t(page), 0)
    start = page + (size - len(memory)) * (len(memory) % 3 > 0)
    copy = np.frombuffer(block.data, "u1", len(memory), start)  # whose base is no array, or the harness would copy that
    copy[:] = memory
    return copy


def _first_difference(call, got, expected):
    for name, array in call.arguments.items():
        if isinstance(array, Array):
            ours, theirs = (np.ascontiguousarray(array.within(memory)) for memory in (got, expected))
            if len(wrong := np.argwhere(ours.view(f"u{ours.itemsize}") != theirs.view(f"u{ours.itemsize}"))):
                index = tuple(wrong[0].tolist())
                return (
                    f"{name}{list(index)} is {ours[index]!r}, not {theirs[index]!r}; {len(wrong)} of {ours.size} differ"
                )
    return "a byte outside the arrays has changed"


def _launch(kernel, call, outcome, run):
    memory, printed, fault = _fenced_copy(call.memory), io.StringIO(), None
    args = [each.within(memory) if isinstance(each, Array) else each for each in call.arguments.values()]
    launch = kernel[cb.over(*call.extents) if call.extents else cb.grid(call.cubes, call.units)]
    try:
        with contextlib.redirect_stdout(printed):
            run(launch, *args)
    except Exception as error:
        fault = error
    if fault and not (type(fault) in outcome.faults and "<fuzzing" in str(fault)):
        return Mismatch(type(fault).__name__, "".join(traceback.format_exception(fault)[-4:]))
    if outcome.faults and not fault:
        return Mismatch("no fault", f"one of {outcome.faults} was expected")
    with np.errstate(all="ignore"):
        got, expected = canonical(memory, call, outcome.signs_zeros), outcome.memory.copy()
    for array in call.arguments.values():
        if fault and isinstance(array, Array):  # only the memory around the arrays is specified
            array.within(got)[...] = array.within(expected)[...] = 0
    if not np.array_equal(got, expected):
        return Mismatch("wrong result", _first_difference(call, got, expected))
    if not fault and (lines := sorted(printed.getvalue().splitlines())) != outcome.lines:
        return Mismatch("wrong print", f"{lines[:5]}, not {outcome.lines[:5]}")
    return None


def compare(case, outcomes, run, optimise=True):
    """The first mismatch, or None. `run` takes a launch and its arguments."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, CUBELET_OPTIMISE=str(int(optimise))))
        stack.enter_context(mock.patch.object(cache, "fetch", lambda key, make: make()))
        for name, value in _THRESHOLDS.items() if case.is_eager else ():
            stack.enter_context(mock.patch(name, value))
        kernel = cb.kernel(stack.enter_context(defined(case.source)), checked=case.is_checked)
        launches = (_launch(kernel, *each, run) for each in zip(case.calls, outcomes, strict=True))
        return next(filter(None, launches), None)
