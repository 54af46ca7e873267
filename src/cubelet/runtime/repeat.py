"""Repeats a launch without running its launcher.

A launcher's decision follows from its arguments' types, shapes, strides and alignment. So while those are as they were,
the packet that it made is still right, but for addresses and numbers. This native function compares the former, writes
the latter, and calls the driver. It knows nothing of kernels: any difference sends the call on to Python.
"""

from __future__ import annotations

import ctypes
import enum
import functools
import re
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .device import address

MOST_WORDS = 512  # that the arguments of one call may be described by

_SOURCE = """
; What to do with one argument, and the whole plan. `Step` and `repeater` below say what the fields are.
%Step = type { i64, ptr, ptr, ptr, i64, i64, ptr }
%Plan = type { i64, i64, ptr, i64, ptr, ptr, ptr, ptr, ptr, [4 x ptr], ptr, ptr, ptr, i64 }
%NumpyArray = type { i64, ptr, i64, i32, ptr, ptr, ptr, i64, i32 }
%CupyArray = type { [5 x i64], [3 x ptr], [3 x ptr], [3 x i32], i64, ptr }  ; with C++'s vectors of extents and strides
%CupyPointer = type { [3 x ptr], i64, i32 }
%DLTensor = type { i64, i64, i32, i32, ptr, ptr, i64 }

define internal ptr @describe(ptr %out, i64 %a, i64 %b, i64 %address, i64 %rank, ptr %shape, ptr %strides) {
entry:
  store i64 %a, ptr %out
  %b.at = getelementptr i64, ptr %out, i64 1
  store i64 %b, ptr %b.at
  %address.at = getelementptr i64, ptr %out, i64 2
  store i64 %address, ptr %address.at
  %first = getelementptr i64, ptr %out, i64 3
  br label %each
each:
  %k = phi i64 [0, %entry], [%following, %axis]
  %next = phi ptr [%first, %entry], [%after, %axis]
  %more = icmp slt i64 %k, %rank
  br i1 %more, label %axis, label %done
axis:
  %extent.from = getelementptr i64, ptr %shape, i64 %k
  %extent = load i64, ptr %extent.from
  store i64 %extent, ptr %next
  %stride.from = getelementptr i64, ptr %strides, i64 %k
  %stride = load i64, ptr %stride.from
  %stride.at = getelementptr i64, ptr %next, i64 1
  store i64 %stride, ptr %stride.at
  %after = getelementptr i64, ptr %next, i64 2
  %following = add i64 %k, 1
  br label %each
done:
  ret ptr %next
}

; Writes one argument into the packet, and its description at %out. Returns the end of that, or null for a mismatch.
define internal ptr @take(ptr %step, ptr %thing, ptr %out) {
entry:
  %tensor = alloca %DLTensor
  %overflow = alloca i32
  %fields = load %Step, ptr %step
  %kind = extractvalue %Step %fields, 0
  %wanted = extractvalue %Step %fields, 1
  %slot = extractvalue %Step %fields, 3
  %x = extractvalue %Step %fields, 4
  %y = extractvalue %Step %fields, 5
  %export = extractvalue %Step %fields, 6
  %object = icmp eq i64 %kind, 0
  %type.at = getelementptr ptr, ptr %thing, i64 1
  %type = load ptr, ptr %type.at
  %found = select i1 %object, ptr %thing, ptr %type
  %same = icmp eq ptr %found, %wanted
  br i1 %same, label %choose, label %no
choose:
  switch i64 %kind, label %yes [i64 1, label %int  i64 2, label %single  i64 3, label %double
                                i64 4, label %numpy  i64 5, label %dlpack  i64 6, label %own  i64 7, label %cupy]
int:
  %n = call i64 @PyLong_AsLongLongAndOverflow(ptr %thing, ptr %overflow)
  store i64 %n, ptr %slot
  %overflowed = load i32, ptr %overflow
  %whole = icmp eq i32 %overflowed, 0
  %above = icmp sge i64 %n, %x
  %below = icmp sle i64 %n, %y
  %between = and i1 %above, %below
  %fits = and i1 %whole, %between
  br i1 %fits, label %yes, label %no
single:
  %wide = call double @PyFloat_AsDouble(ptr %thing)
  %narrow = fptrunc double %wide to float
  store float %narrow, ptr %slot
  br label %yes
double:
  %real = call double @PyFloat_AsDouble(ptr %thing)
  store double %real, ptr %slot
  br label %yes
numpy:
  %n.fields = load %NumpyArray, ptr %thing
  %n.address = extractvalue %NumpyArray %n.fields, 2
  %n.rank = extractvalue %NumpyArray %n.fields, 3
  %n.shape = extractvalue %NumpyArray %n.fields, 4
  %n.strides = extractvalue %NumpyArray %n.fields, 5
  %n.dtype = extractvalue %NumpyArray %n.fields, 7
  %n.flags = extractvalue %NumpyArray %n.fields, 8
  %n.writeable = and i32 %n.flags, 1024
  br label %array
cupy:
  %c.fields = load %CupyArray, ptr %thing
  %c.shape = extractvalue %CupyArray %c.fields, 1, 0
  %c.end = extractvalue %CupyArray %c.fields, 1, 1
  %c.strides = extractvalue %CupyArray %c.fields, 2, 0
  %c.dtype = extractvalue %CupyArray %c.fields, 4
  %c.data = extractvalue %CupyArray %c.fields, 5
  %c.pointer = load %CupyPointer, ptr %c.data
  %c.address = extractvalue %CupyPointer %c.pointer, 1
  %c.device = extractvalue %CupyPointer %c.pointer, 2
  %c.from = ptrtoint ptr %c.shape to i32
  %c.to = ptrtoint ptr %c.end to i32
  %c.bytes = sub i32 %c.to, %c.from
  %c.rank = lshr i32 %c.bytes, 3
  br label %array
dlpack:
  %status = call i32 %export(ptr %thing, ptr %tensor)
  %exported = icmp eq i32 %status, 0
  br i1 %exported, label %unpack, label %refused
own:
  %number = call ptr @PyObject_GetAttr(ptr %thing, ptr %export)
  %absent = icmp eq ptr %number, null
  br i1 %absent, label %refused, label %locate
locate:
  %kept = call ptr @PyLong_AsVoidPtr(ptr %number)
  call void @Py_DecRef(ptr %number)
  br label %unpack
refused:
  call void @PyErr_Clear()
  br label %no
unpack:
  %d = phi ptr [%tensor, %dlpack], [%kept, %locate]
  %d.fields = load %DLTensor, ptr %d
  %d.data = extractvalue %DLTensor %d.fields, 0
  %d.device = extractvalue %DLTensor %d.fields, 1
  %d.rank = extractvalue %DLTensor %d.fields, 2
  %d.dtype = extractvalue %DLTensor %d.fields, 3
  %d.shape = extractvalue %DLTensor %d.fields, 4
  %d.strides = extractvalue %DLTensor %d.fields, 5
  %d.offset = extractvalue %DLTensor %d.fields, 6
  %d.address = add i64 %d.data, %d.offset
  br label %array
array:
  %a = phi i64 [%n.dtype, %numpy], [%c.dtype, %cupy], [%d.device, %unpack]
  %b = phi i32 [%n.writeable, %numpy], [%c.device, %cupy], [%d.dtype, %unpack]
  %address = phi i64 [%n.address, %numpy], [%c.address, %cupy], [%d.address, %unpack]
  %rank = phi i32 [%n.rank, %numpy], [%c.rank, %cupy], [%d.rank, %unpack]
  %shape = phi ptr [%n.shape, %numpy], [%c.shape, %cupy], [%d.shape, %unpack]
  %strides = phi ptr [%n.strides, %numpy], [%c.strides, %cupy], [%d.strides, %unpack]
  %rank.wide = sext i32 %rank to i64
  %same.rank = icmp eq i64 %rank.wide, %y
  br i1 %same.rank, label %describe, label %no
describe:
  store i64 %address, ptr %slot
  %b.wide = zext i32 %b to i64
  %bits = and i64 %address, %x
  %end = call ptr @describe(ptr %out, i64 %a, i64 %b.wide, i64 %bits, i64 %y, ptr %shape, ptr %strides)
  ret ptr %end
yes:
  ret ptr %out
no:
  ret ptr null
}

define i1 @take_all(ptr %plan, ptr %args, i64 %given, ptr %description) {
entry:
  %fields = load %Plan, ptr %plan
  %count = extractvalue %Plan %fields, 1
  %steps = extractvalue %Plan %fields, 2
  %few = icmp ule i64 %given, %count
  br i1 %few, label %each, label %no
each:
  %k = phi i64 [0, %entry], [%following, %take]
  %out = phi ptr [%description, %entry], [%end, %take]
  %more = icmp ult i64 %k, %count
  br i1 %more, label %find, label %yes
find:
  %step = getelementptr %Step, ptr %steps, i64 %k
  %default = getelementptr %Step, ptr %step, i32 0, i32 2
  %passed = getelementptr ptr, ptr %args, i64 %k
  %is.passed = icmp ult i64 %k, %given
  %place = select i1 %is.passed, ptr %passed, ptr %default
  %thing = load ptr, ptr %place
  %missing = icmp eq ptr %thing, null
  br i1 %missing, label %no, label %take
take:
  %end = call ptr @take(ptr %step, ptr %thing, ptr %out)
  %following = add i64 %k, 1
  %failed = icmp eq ptr %end, null
  br i1 %failed, label %no, label %each
yes:
  ret i1 true
no:
  ret i1 false
}

; Whether a stream may be being captured. The default one cannot be.
define internal i1 @is_captured(ptr %test.at, ptr %stream.at) {
entry:
  %capture.at = alloca i32
  %test = load ptr, ptr %test.at
  %stream = load ptr, ptr %stream.at
  %has.test = icmp ne ptr %test, null
  %is.side = icmp ne ptr %stream, null
  %asks = and i1 %has.test, %is.side
  br i1 %asks, label %ask, label %no
ask:
  store i32 0, ptr %capture.at
  %status = call i32 %test(ptr %stream, ptr %capture.at)
  %capture = load i32, ptr %capture.at
  %either = or i32 %status, %capture
  %answer = icmp ne i32 %either, 0
  ret i1 %answer
no:
  ret i1 false
}

; A builtin function, whose `self` is a tuple that starts with the plan's address.
define ptr @repeat(ptr %self, ptr %args, i64 %given, ptr %keywords) {
entry:
  %description = alloca [512 x i64]
  %number = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %plan = call ptr @PyLong_AsVoidPtr(ptr %number)
  %fields = load %Plan, ptr %plan
  %busy = extractvalue %Plan %fields, 0  ; the GIL guards this, and this guards the packet
  %free = icmp eq i64 %busy, 0
  %plain = icmp eq ptr %keywords, null
  %may = and i1 %free, %plain
  br i1 %may, label %look, label %python
look:
  store i64 1, ptr %plan
  %taken = call i1 @take_all(ptr %plan, ptr %args, i64 %given, ptr %description)
  br i1 %taken, label %compare, label %decline
compare:
  %size = extractvalue %Plan %fields, 3
  %expected = extractvalue %Plan %fields, 4
  %order = call i32 @memcmp(ptr %description, ptr %expected, i64 %size)
  %alike = icmp eq i32 %order, 0
  br i1 %alike, label %ask, label %decline
ask:
  %ready = extractvalue %Plan %fields, 5
  %answer = call ptr @PyObject_Vectorcall(ptr %ready, ptr %args, i64 %given, ptr null)
  %raised = icmp eq ptr %answer, null
  br i1 %raised, label %return, label %answered
answered:
  %go = icmp eq ptr %answer, @_Py_NoneStruct
  br i1 %go, label %launch, label %unready
unready:
  call void @Py_DecRef(ptr %answer)
  br label %decline
launch:
  %hits = extractvalue %Plan %fields, 13
  %hits.now = add i64 %hits, 1
  %hits.at = getelementptr %Plan, ptr %plan, i32 0, i32 13
  store i64 %hits.now, ptr %hits.at
  %run = extractvalue %Plan %fields, 8
  %first = extractvalue %Plan %fields, 9, 0
  %second = extractvalue %Plan %fields, 9, 1
  %third = extractvalue %Plan %fields, 9, 2
  %fourth = extractvalue %Plan %fields, 9, 3
  %test.at = extractvalue %Plan %fields, 11
  %stream.at = extractvalue %Plan %fields, 12
  %thread = call ptr @PyEval_SaveThread()
  %captured = call i1 @is_captured(ptr %test.at, ptr %stream.at)
  br i1 %captured, label %back, label %start
start:
  %started = call i64 %run(ptr %first, ptr %second, ptr %third, ptr %fourth)
  br label %back
back:
  %outcome = phi i64 [1, %launch], [%started, %start]
  call void @PyEval_RestoreThread(ptr %thread)
  %fault = extractvalue %Plan %fields, 7
  %is.status = icmp eq ptr %fault, null
  %status = and i64 %outcome, 4294967295
  %problem = select i1 %is.status, i64 %status, i64 %outcome
  %well = icmp eq i64 %problem, 0
  br i1 %well, label %return, label %trouble
trouble:
  br i1 %is.status, label %unready, label %raise
raise:
  call void @Py_DecRef(ptr %answer)
  %record = call ptr @PyLong_FromLongLong(i64 %outcome)
  %nothing = call ptr @PyObject_CallOneArg(ptr %fault, ptr %record)
  call void @Py_DecRef(ptr %record)
  br label %return
return:
  %result = phi ptr [null, %ask], [%answer, %back], [%nothing, %raise]
  store i64 0, ptr %plan
  ret ptr %result
decline:
  store i64 0, ptr %plan
  br label %python
python:
  %otherwise = extractvalue %Plan %fields, 6
  %by.keyword = extractvalue %Plan %fields, 10
  %next = select i1 %plain, ptr %otherwise, ptr %by.keyword
  %theirs = call ptr @PyObject_Vectorcall(ptr %next, ptr %args, i64 %given, ptr %keywords)
  ret ptr %theirs
}

@_Py_NoneStruct = external global i8
declare i32 @memcmp(ptr, ptr, i64)
declare void @Py_DecRef(ptr)
declare void @PyErr_Clear()
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare double @PyFloat_AsDouble(ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare ptr @PyLong_AsVoidPtr(ptr)
declare ptr @PyLong_FromLongLong(i64)
declare ptr @PyObject_CallOneArg(ptr, ptr)
declare ptr @PyObject_GetAttr(ptr, ptr)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
"""
_FAST_CALL_WITH_KEYWORDS = 0x82
_NAME, _NULL = b"launch", ctypes.c_void_p()


class Kind(enum.IntEnum):
    TYPE = -1  # must be of the same type, and the rest is for `ready` to see to
    OBJECT = 0  # must be the very same one
    INT = 1  # must be from `x` to `y`
    SINGLE = 2
    DOUBLE = 3
    NUMPY = 4  # the bits `x` of its address must be as they were, and its rank is `y`
    DLPACK = 5  # likewise, through DLPack's `dltensor_from_py_object_no_sync`, which is `export`
    OWN = 6  # likewise, through the attribute named by the string `export`, which is the address of a DLTensor
    CUPY = 7  # as for NumPy, if it `is_laid_out_as_cupys`


class Step(NamedTuple):
    kind: Kind
    slot: int = 0  # the address to which its value or pointer goes, if any
    x: int = 0
    y: int = 0
    export: int = 0


def _words(*values: int) -> Any:
    return (ctypes.c_uint64 * len(values))(*values)


def is_laid_out_as_cupys(array: Any) -> bool:
    """Whether its fields are where `core.pxd` and `memory.pxd` have them in CuPy 13 and 14, which promise no ABI."""
    if type(array).__basicsize__ < 8 * 15:
        return False
    _, shape, shape_end, _, strides, strides_end, *_, dtype, data = (ctypes.c_uint64 * 11).from_address(id(array) + 32)
    seen = shape_end - shape, strides_end - strides, dtype, data
    if seen != (8 * array.ndim, 8 * array.ndim, id(array.dtype), id(array.data)):
        return False
    return struct.unpack("Qi", ctypes.string_at(data + 24, 12)) == (array.data.ptr, array.data.device_id)


@functools.cache
def _library() -> tuple[Any, Any]:
    """The definition of the builtin, and the function that describes arguments."""
    from .cpu import llvm  # which a program on a GPU has not needed until now

    names = re.findall(r"@(_?Py\w+)", _SOURCE)
    imports = {name: address(getattr(ctypes.pythonapi, name)) for name in names}
    library = llvm.link(llvm.build(_SOURCE), ["repeat", "take_all"], imports)
    definition = _words(address(_NAME), library["repeat"], _FAST_CALL_WITH_KEYWORDS, 0)
    ctypes.pythonapi.Py_IncRef(
        ctypes.py_object((library, definition, _NAME, _NULL))
    )  # its functions may outlive this module
    pointer = ctypes.c_void_p
    return definition, ctypes.PYFUNCTYPE(ctypes.c_uint8, pointer, pointer, ctypes.c_int64, pointer)(library["take_all"])


_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def repeater(
    args: Sequence[Any],
    defaults: Sequence[Any],
    steps: Sequence[Step],
    run: Sequence[int],
    ready: Callable[..., bool | None],
    fault: Callable[[int], None] | None,
    otherwise: Callable[..., Any],
    by_keyword: Callable[..., Any] | None = None,
    capture: tuple[int, int] | None = None,
) -> Callable[..., Any] | None:
    """A function that launches again if its arguments are like `args`, and else calls `otherwise`.

    A call with keywords goes to `by_keyword`, if there is one. `capture` is where to find the address of
    `cuStreamIsCapturing`, and the stream: a launch that would be captured goes to `otherwise`.

    `run` is the address of a C function and up to four arguments for it. `ready` sees the call first, and gives None
    to let it go ahead. If `run` gives a record, `fault` raises it; with no `fault`, it gives a status, and on an error
    `otherwise` takes over. The caller keeps the packet alive for as long as `ready`.
    """
    definition, take_all = _library()
    size = sum(3 + 2 * step.y for step in steps if step.kind >= Kind.NUMPY)
    if size > MOST_WORDS:
        return None
    wanted = [arg if step.kind is Kind.OBJECT else type(arg) for arg, step in zip(args, steps, strict=True)]
    unused, expected = _words(0), _words(*[0] * size)
    fallbacks = [0] * (len(args) - len(defaults)) + list(map(id, defaults))
    rows = [
        (step.kind, id(want), fallback, step.slot or ctypes.addressof(unused), step.x, step.y, step.export)
        for step, want, fallback in zip(steps, wanted, fallbacks, strict=True)
    ]
    table = _words(*(word for row in rows for word in row))
    callbacks = id(ready), id(otherwise), id(fault) if fault else 0
    arguments = len(steps), ctypes.addressof(table), 8 * size, ctypes.addressof(expected)
    capture = capture or (ctypes.addressof(_NULL),) * 2
    plan = _words(0, *arguments, *callbacks, *[*run, 0, 0, 0][:5], id(by_keyword or otherwise), *capture, 0)
    if not take_all(plan, _words(*map(id, args)), len(args), expected) & 1:
        return None
    dtypes = [getattr(arg, "dtype", None) for arg in args]  # their addresses are in the description
    kept = plan, table, unused, expected, wanted, dtypes, tuple(defaults), ready, otherwise, by_keyword, fault
    made: Callable[..., Any] = _builtin(definition, (ctypes.addressof(plan), kept), None)
    return made


def hits(made: Any) -> int:
    """The launches that a `repeater` has made."""
    _, (plan, *_) = made.__self__
    return int(plan[-1])


def never(*things: Any) -> bool:
    """An `otherwise` that says so, and does nothing."""
    return False
