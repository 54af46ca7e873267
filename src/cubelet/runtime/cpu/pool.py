"""The threads that share a launch. They are native, and never hold the GIL.

A launch's arguments begin with its task, its count of cubes, the fewest cubes worth a task, and whether threads must
claim ranges of cubes in order, so that one may wait for an earlier one. If not, each thread starts on a part of its
own, which its caches may still hold from the last launch. The caller works too, and never waits for a thread to wake.
If it is Python's main thread, it runs the handlers of signals as it goes, and an exception from one ends the launch.
"""

from __future__ import annotations

import ctypes
import functools
import os
import re
import sys
import threading
from collections.abc import Callable

from .. import forks
from ..device import address
from . import llvm

MAX_THREADS = 1024
INTERRUPTED = -1  # in a record, in place of a fault's number. The parts of an exception follow.

_SOURCE = """
; The arguments, the cubes in a range, the next cube, a fault's record, @must_stop, @claim, and the count of parts.
%Job = type { ptr, i64, i64, ptr, ptr, ptr, i64 }
@main = global i32 0  ; the low bits of the main thread's identifier
@attended = internal global i64 0  ; the eighth of a second in which it last ran the handlers
@threads = global i64 1
@started = internal global i64 1
@busy = internal global i64 0  ; a second launch at the same time runs on its own thread alone
@job = internal global ptr null
@epoch = internal global i64 0, align 64  ; counts jobs
@helping = internal global i64 0, align 64  ; workers that may be looking at the job
@nexts = internal global [1024 x [8 x i64]] zeroinitializer, align 64  ; the next cube of each part but the first
@asleep = internal global [1024 x i64] zeroinitializer, align 64
@alarms = internal global [1024 x ptr] zeroinitializer

define internal i32 @must_stop(ptr %failed) {
entry:
  %time = alloca { i64, i64 }
  %earlier = load atomic ptr, ptr %failed monotonic, align 8
  %well = icmp eq ptr %earlier, null
  br i1 %well, label %ask, label %stop
ask:
  %thread = call i32 @PyThread_get_thread_ident()
  %main = load i32, ptr @main
  %is.main = icmp eq i32 %thread, %main
  br i1 %is.main, label %look, label %go
look:  ; and not too often, since another thread may have the GIL
  call i32 @timespec_get(ptr %time, i32 1)
  %seconds = load i64, ptr %time
  %nanoseconds.at = getelementptr i64, ptr %time, i64 1
  %nanoseconds = load i32, ptr %nanoseconds.at
  %eighth = lshr i32 %nanoseconds, 27
  %eighth.wide = zext i32 %eighth to i64
  %eighths = shl i64 %seconds, 3
  %now = or i64 %eighths, %eighth.wide
  %then = load i64, ptr @attended
  %is.due = icmp ne i64 %now, %then
  br i1 %is.due, label %attend, label %go
attend:
  store i64 %now, ptr @attended
  %state = call i32 @PyGILState_Ensure()
  %status = call i32 @PyErr_CheckSignals()
  %quiet = icmp eq i32 %status, 0
  br i1 %quiet, label %resume, label %interrupt
resume:
  call void @PyGILState_Release(i32 %state)
  br label %go
interrupt:
  %record = call ptr @malloc(i64 32)
  store i64 -1, ptr %record
  %type = getelementptr ptr, ptr %record, i64 1
  %value = getelementptr ptr, ptr %record, i64 2
  %traceback = getelementptr ptr, ptr %record, i64 3
  call void @PyErr_Fetch(ptr %type, ptr %value, ptr %traceback)
  call void @PyGILState_Release(i32 %state)
  %spare = atomicrmw xchg ptr %failed, ptr %record seq_cst
  call void @free(ptr %spare)
  br label %stop
stop:
  ret i32 1
go:
  ret i32 0
}

define internal i64 @claim(ptr %failed) {  ; for a task that goes on to the next range by itself
  %size.at = getelementptr i64, ptr %failed, i64 -2
  %size = load i64, ptr %size.at
  %next = getelementptr i64, ptr %failed, i64 -1
  %first = atomicrmw add ptr %next, i64 %size monotonic
  %answer = call i32 @must_stop(ptr %failed)
  %go = icmp eq i32 %answer, 0
  %claimed = select i1 %go, i64 %first, i64 9223372036854775807
  ret i64 %claimed
}

define internal void @work(ptr %job, ptr %next, i64 %start, i64 %stop) {  ; `next` counts from `start`
  %arguments = load ptr, ptr %job
  %task = load ptr, ptr %arguments
  %own = getelementptr i64, ptr %arguments, i64 4
  %size.at = getelementptr %Job, ptr %job, i32 0, i32 1
  %size = load i64, ptr %size.at
  %failed = getelementptr %Job, ptr %job, i32 0, i32 3
  br label %claim
claim:
  %taken = atomicrmw add ptr %next, i64 %size monotonic
  %first = add i64 %start, %taken
  %fault = load atomic ptr, ptr %failed monotonic, align 8
  %more = icmp ult i64 %first, %stop
  %well = icmp eq ptr %fault, null
  %go = and i1 %more, %well
  br i1 %go, label %run, label %done
run:
  %end = add i64 %first, %size
  %last = call i64 @llvm.umin.i64(i64 %end, i64 %stop)
  %record = call ptr %task(ptr %own, i64 %first, i64 %last, ptr %failed)
  %ok = icmp eq ptr %record, null
  br i1 %ok, label %ran, label %report
ran:
  %any = icmp ult i64 %last, %stop
  br i1 %any, label %pause, label %done
pause:
  call i32 @must_stop(ptr %failed)
  br label %claim
report:
  %swap = cmpxchg ptr %failed, ptr null, ptr %record seq_cst seq_cst
  %won = extractvalue { ptr, i1 } %swap, 1
  %spare = select i1 %won, ptr null, ptr %record
  call void @free(ptr %spare)
  br label %done
done:
  ret void
}

define internal void @share(ptr %job, i64 %thread) {  ; its own part, and then what is left of the others
entry:
  %arguments = load ptr, ptr %job
  %count.at = getelementptr i64, ptr %arguments, i64 1
  %count = load i64, ptr %count.at
  %parts.at = getelementptr %Job, ptr %job, i32 0, i32 6
  %parts = load i64, ptr %parts.at
  %before = sub i64 %count, 1
  %shorter = udiv i64 %before, %parts
  %length = add i64 %shorter, 1
  %first.next = getelementptr %Job, ptr %job, i32 0, i32 2
  br label %each
each:
  %k = phi i64 [0, %entry], [%following, %look], [%following, %join]
  %more = icmp ult i64 %k, %parts
  br i1 %more, label %look, label %done
look:
  %following = add i64 %k, 1
  %turn = add i64 %thread, %k
  %part = urem i64 %turn, %parts
  %start = mul i64 %part, %length
  %is.first = icmp eq i64 %part, 0
  %later.next = getelementptr [8 x i64], ptr @nexts, i64 %part
  %next = select i1 %is.first, ptr %first.next, ptr %later.next
  %taken = load atomic i64, ptr %next monotonic, align 8
  %has.some = icmp ult i64 %taken, %length
  br i1 %has.some, label %join, label %each
join:
  %end = add i64 %start, %length
  %stop = call i64 @llvm.umin.i64(i64 %end, i64 %count)
  call void @work(ptr %job, ptr %next, i64 %start, i64 %stop)
  br label %each
done:
  ret void
}

define internal void @worker(ptr %number) {
entry:
  %k = ptrtoint ptr %number to i64
  %asleep = getelementptr i64, ptr @asleep, i64 %k
  %alarm.at = getelementptr ptr, ptr @alarms, i64 %k
  %alarm = load ptr, ptr %alarm.at
  br label %help
help:
  %seen = load atomic i64, ptr @epoch seq_cst, align 8
  atomicrmw add ptr @helping, i64 1 seq_cst
  %job = load atomic ptr, ptr @job seq_cst, align 8
  %none = icmp eq ptr %job, null
  br i1 %none, label %leave, label %join
join:
  call void @share(ptr %job, i64 %k)
  br label %leave
leave:
  atomicrmw sub ptr @helping, i64 1 seq_cst
  br label %watch
watch:  ; launches often come in bursts
  %looks = phi i64 [0, %leave], [%looked, %pause]
  %now = load atomic i64, ptr @epoch seq_cst, align 8
  %same = icmp eq i64 %now, %seen
  br i1 %same, label %pause, label %help
pause:
  call i32 @yield()
  %looked = add i64 %looks, 1
  %tired = icmp eq i64 %looked, 200
  br i1 %tired, label %doze, label %watch
doze:
  store atomic i64 1, ptr %asleep seq_cst, align 8
  %latest = load atomic i64, ptr @epoch seq_cst, align 8
  %still = icmp eq i64 %latest, %seen
  br i1 %still, label %sleep, label %stir
stir:
  %was = atomicrmw xchg ptr %asleep, i64 0 seq_cst
  %rung = icmp eq i64 %was, 0
  br i1 %rung, label %sleep, label %help
sleep:
  call i32 @PyThread_acquire_lock(ptr %alarm, i32 1)
  br label %help
}

define internal void @rouse(i64 %threads) {
entry:
  br label %each
each:
  %k = phi i64 [1, %entry], [%following, %next]
  %alarm.at = getelementptr ptr, ptr @alarms, i64 %k
  %started = load i64, ptr @started
  %exists = icmp ult i64 %k, %started
  %following = add i64 %k, 1
  br i1 %exists, label %check, label %start
start:
  %new = call ptr @PyThread_allocate_lock()
  call i32 @PyThread_acquire_lock(ptr %new, i32 1)
  store ptr %new, ptr %alarm.at
  store i64 %following, ptr @started
  %number = inttoptr i64 %k to ptr
  call i64 @PyThread_start_new_thread(ptr @worker, ptr %number)
  br label %next
check:
  %asleep = getelementptr i64, ptr @asleep, i64 %k
  %was = atomicrmw xchg ptr %asleep, i64 0 seq_cst
  %awake = icmp eq i64 %was, 0
  br i1 %awake, label %next, label %wake
wake:
  %alarm = load ptr, ptr %alarm.at
  call void @PyThread_release_lock(ptr %alarm)
  br label %next
next:
  %more = icmp ult i64 %following, %threads
  br i1 %more, label %each, label %done
done:
  ret void
}

define ptr @launch(ptr %arguments) {
entry:
  %job = alloca %Job, align 64
  %count.at = getelementptr i64, ptr %arguments, i64 1
  %count = load i64, ptr %count.at
  %least.at = getelementptr i64, ptr %arguments, i64 2
  %least = load i64, ptr %least.at
  store %Job zeroinitializer, ptr %job
  store ptr %arguments, ptr %job
  %size.at = getelementptr %Job, ptr %job, i32 0, i32 1
  store i64 65536, ptr %size.at  ; at most, since a task with no loop of its own does not pause
  %failed = getelementptr %Job, ptr %job, i32 0, i32 3
  %must_stop.at = getelementptr %Job, ptr %job, i32 0, i32 4
  store ptr @must_stop, ptr %must_stop.at
  %claim.at = getelementptr %Job, ptr %job, i32 0, i32 5
  store ptr @claim, ptr %claim.at
  %limit = load i64, ptr @threads
  %shares = udiv i64 %count, %least
  %threads = call i64 @llvm.umin.i64(i64 %limit, i64 %shares)
  %many = icmp ugt i64 %threads, 1
  br i1 %many, label %try, label %alone
try:
  %was = atomicrmw xchg ptr @busy, i64 1 seq_cst
  %free = icmp eq i64 %was, 0
  br i1 %free, label %share, label %alone
alone:
  %next = getelementptr %Job, ptr %job, i32 0, i32 2
  call void @work(ptr %job, ptr %next, i64 0, i64 %count)
  br label %done
share:
  %ranges = mul i64 %threads, 32
  %even = udiv i64 %count, %ranges
  %worthwhile = call i64 @llvm.umax.i64(i64 %even, i64 %least)
  %size = call i64 @llvm.umin.i64(i64 %worthwhile, i64 65536)
  store i64 %size, ptr %size.at
  %in.order.at = getelementptr i64, ptr %arguments, i64 3
  %in.order = load i64, ptr %in.order.at
  %is.whole = trunc i64 %in.order to i1
  %parts = select i1 %is.whole, i64 1, i64 %threads
  %parts.at = getelementptr %Job, ptr %job, i32 0, i32 6
  store i64 %parts, ptr %parts.at
  %bytes = mul i64 %parts, 64
  call void @llvm.memset.p0.i64(ptr @nexts, i8 0, i64 %bytes, i1 false)
  store atomic ptr %job, ptr @job seq_cst, align 8
  atomicrmw add ptr @epoch, i64 1 seq_cst
  call void @rouse(i64 %threads)
  call void @share(ptr %job, i64 0)
  store atomic ptr null, ptr @job seq_cst, align 8
  br label %wait
wait:
  %helping = load atomic i64, ptr @helping seq_cst, align 8
  %idle = icmp eq i64 %helping, 0
  br i1 %idle, label %release, label %pause
pause:
  call i32 @yield()
  call i32 @must_stop(ptr %failed)
  br label %wait
release:
  store atomic i64 0, ptr @busy seq_cst, align 8
  br label %done
done:
  %record = load ptr, ptr %failed
  ret ptr %record
}

define void @forget_threads() {  ; after a fork
  %thread = call i32 @PyThread_get_thread_ident()
  store i32 %thread, ptr @main
  store i64 1, ptr @started
  store i64 0, ptr @busy
  store i64 0, ptr @helping
  store ptr null, ptr @job
  store [1024 x i64] zeroinitializer, ptr @asleep
  ret void
}

define void @discard(ptr %record) {
  call void @free(ptr %record)
  ret void
}

declare void @free(ptr)
declare ptr @malloc(i64)
declare i32 @timespec_get(ptr, i32)
declare i32 @yield()
declare i32 @PyErr_CheckSignals()
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyThread_get_thread_ident()
declare ptr @PyThread_allocate_lock()
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare i64 @PyThread_start_new_thread(ptr, ptr)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
declare i64 @llvm.umin.i64(i64, i64)
declare i64 @llvm.umax.i64(i64, i64)
"""


def thread_count() -> int:
    """`CUBELET_THREADS`, or else the cores that this process may use."""
    given = os.environ.get("CUBELET_THREADS")
    if not given:
        return min(
            len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, MAX_THREADS
        )
    if not given.isdecimal() or not 1 <= int(given) <= MAX_THREADS:
        raise ValueError(f"CUBELET_THREADS is {given!r}, but must be a number from 1 to {MAX_THREADS}")
    return int(given)


@functools.cache
def start() -> tuple[Callable[[bytes], int | None], Callable[[int], None]]:
    """The function that runs a launch and gives its fault's record, if any, and the one that frees a record."""
    functions = {name: getattr(ctypes.pythonapi, name) for name in re.findall(r"@(Py\w+)", _SOURCE)}
    if sys.platform == "win32":
        functions["yield"] = ctypes.windll.kernel32.SwitchToThread
        functions["timespec_get"] = ctypes.CDLL("ucrtbase")._timespec64_get
    else:
        functions["yield"] = ctypes.CDLL(None).sched_yield
    imports = {name: address(function) for name, function in functions.items()}
    library = llvm.link(llvm.build(_SOURCE), ["launch", "discard", "forget_threads", "threads", "main"], imports)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))
    ctypes.c_int64.from_address(library["threads"]).value = thread_count()
    ctypes.c_uint32.from_address(library["main"]).value = threading.main_thread().ident or 0
    forks.in_each_child(ctypes.CFUNCTYPE(None)(library["forget_threads"]))
    launch = ctypes.CFUNCTYPE(ctypes.c_void_p)(library["launch"])  # with no declared arguments, a call is quicker
    return launch, ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library["discard"])
