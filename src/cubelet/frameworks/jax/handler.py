"""The native function that XLA calls. It puts the buffers' addresses into ready packets, and launches them.

It holds no GIL and takes no lock. It calls Python only to raise an exception, or for a kernel that prints.
"""

from __future__ import annotations

import ctypes
import functools
import operator
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...ops.host.calls import locate
from ...runtime import faults
from ...runtime.cuda.driver import CUDA
from ...runtime.device import address
from . import ffi
from .launches import Launch, Work
from .writer import Word, Writer

_ALIGNMENT = 16  # which XLA promises, and the kernels rely on
_ANY_ADDRESS = 1 << 32  # for a tensor map, until it gets its own


class _TensorMap(NamedTuple):
    encoded: bytes
    pointer: Word


def make_handler(operands: int, works: Mapping[int, Work], on_gpu: bool) -> Any:
    """`works` has each device's, by XLA's number for it. All of XLA's CPUs share one."""
    launches = [launch for work in works.values() for launch in work.launches]
    # A GPU reports a fault later, to the next call. XLA's graphs would replay that call without running the handler.
    is_watchful = on_gpu and any(launch.faults for launch in launches)
    is_capturable = on_gpu and not is_watchful and not any(launch.prints for launch in launches)
    w = Writer()
    with w.unless_zero(extension := w.load(w.frame + ffi.CallFrame.extension_start.offset)):
        kind = w.load(extension + ffi.Metadata_Extension.type.offset, 32)
        with w.unless_zero(is_query := w.equals(kind, ffi.METADATA_EXTENSION)):
            w.escape(is_query, lambda frame, _: ffi.describe(frame, is_capturable))
            w.finish(0)
    if not on_gpu:
        _launch_all(w, operands, works[0], 0)
        return w.link()
    stream = _ask_xla(w, ffi.Api.Stream_Get, ffi.Stream_Get_Args, "stream")
    ordinal = _ask_xla(w, ffi.Api.DeviceOrdinal_Get, ffi.DeviceOrdinal_Get_Args, "device_ordinal")
    for number, work in works.items():
        with w.unless_zero(w.equals(ordinal, number)):
            _launch_all(w, operands, work, stream, is_watchful)
    w.escape(ordinal + 1, _refuse_device)
    return w.link()


def _ask_xla(w: Writer, getter: Any, kind: Any, answer: str) -> Word:
    """`getter` is a field of XLA's table of functions. It takes a structure of this `kind`, and sets its `answer`."""
    args = w.on_the_stack(kind(ctypes.sizeof(kind)))
    w.store(args + kind.ctx.offset, w.load(w.frame + ffi.CallFrame.ctx.offset))
    w.fail_with(w.call(w.load(w.load(w.frame + ffi.CallFrame.api.offset) + getter.offset), args))
    return w.load(args + (field := getattr(kind, answer)).offset, 8 * field.size)


def _buffers(w: Writer, operands: int, work: Work) -> dict[int, Word]:
    """The address of each buffer, by its number."""
    args = w.load(w.frame + (ffi.CallFrame.args.offset + ffi.Args.args.offset))
    rets = w.load(w.frame + (ffi.CallFrame.rets.offset + ffi.Rets.rets.offset))
    places = {k: args + 8 * k for k in range(operands)}
    places |= {locate(each.pointer)[0]: rets + 8 * k for k, each in enumerate((*work.results, *work.scratch))}
    return {k: w.load(w.load(place) + ffi.Buffer.data.offset) for k, place in places.items()}


def _refuse_alignment(frame: int, bits: int) -> None:
    raise ValueError(f"XLA passed a buffer that is not aligned to {_ALIGNMENT} bytes")


def _refuse_device(frame: int, _: int) -> None:
    raise RuntimeError("this is not one of the devices that the kernel was loaded on")


def _fill_packet(w: Writer, launch: Launch, known: dict[str, Any]) -> tuple[Any, Word]:
    """The packet with all that is fixed, and the handler's copy with the rest."""
    call, variables = launch.call, launch.variables() | known
    if encode := variables.get("encode"):
        variables["encode"] = lambda kind, pointer, *rest: _TensorMap(encode(kind, _ANY_ADDRESS, *rest), pointer)
    values = [eval(python, variables) for _, python in call.fields]
    fixed = [x.encoded if isinstance(x, _TensorMap) else 0 if isinstance(x, Word) else x for x in values]
    packet = ctypes.create_string_buffer(call.layout.pack(*fixed), call.layout.size + 8)
    own, before = w.on_the_stack(packet), ""
    for (code, _), value in zip(call.fields, values, strict=True):
        kind = code.removesuffix("0Q")
        offset, before = struct.calcsize(f"{before}0{kind[-1]}"), before + code
        if isinstance(value, Word):
            w.store(own + offset, value, 8 * struct.calcsize(kind))
        elif isinstance(value, _TensorMap):
            aligned = w.on_the_stack(ctypes.create_string_buffer(value.encoded))
            replace = w.constant(address(CUDA.library().cuTensorMapReplaceAddress))
            status = w.call(replace, aligned, value.pointer, bits=32)
            w.escape(status, lambda _, status: CUDA.check("cuTensorMapReplaceAddress", status))
            w.copy(own + offset, aligned, len(value.encoded))
    return packet, own


def _start(w: Writer, launch: Launch, stream: Word | int, packet: Any, own: Word) -> None:
    """Run the handler's copy of a packet. The driver's other block, if any, points into the packet and into itself."""
    (function, *args), extra = launch.call.bind(packet)
    copies = [(packet, own)] + ([(extra, w.on_the_stack(extra))] if extra else [])

    def moved(word: int) -> Word:
        for block, copy in copies:
            if 0 <= (offset := word - ctypes.addressof(block)) < ctypes.sizeof(block):
                return copy + offset
        return w.constant(word)

    for k, word in enumerate(extra or ()):
        w.store(copies[-1][1] + 8 * k, moved(word))
    bits = 64 if launch.call.fault else 32  # a CPU's launch gives a fault's record, and a GPU's gives a status
    if not launch.prints:
        outcome = w.call(w.constant(function), *map(moved, args), bits=bits)
        return w.escape(outcome, lambda _, outcome: launch.fail(outcome))

    def with_printing(_: int, block: int) -> None:
        stream, *args = (ctypes.c_uint64 * len(words)).from_address(block)
        run = ctypes.CFUNCTYPE(*[ctypes.c_uint64] * (1 + len(args)))(function)
        with faults.printing(launch.device, launch.prints, stream):
            if outcome := run(*args) % (1 << bits):
                launch.fail(outcome)

    block = w.slot(8 * len(words := [stream, *map(moved, args)]))
    for k, word in enumerate(words):
        w.store(block + 8 * k, word)
    w.escape(block, with_printing)


def _launch_all(w: Writer, operands: int, work: Work, stream: Word | int, is_watchful: bool = False) -> None:
    buffers, calls = _buffers(w, operands, work), [each for each in work.launches if not each.is_empty]
    w.escape(functools.reduce(operator.or_, buffers.values()) & _ALIGNMENT - 1, _refuse_alignment)
    for launch in calls:
        places = {name: locate(pointer) for name, pointer in launch.pointers.items()}
        pointers = {name: buffers[k] + skip for name, (k, skip) in places.items()}
        packet = _fill_packet(w, launch, {"stream": stream, **pointers})
        for flag, _ in faults.pending if is_watchful else ():
            w.escape(w.load(w.constant(ctypes.addressof(flag))), lambda *_: faults.raise_pending())
        _start(w, launch, stream, *packet)
    w.finish(0)
