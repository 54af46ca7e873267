"""Arrays and kernels that are freed while a launch is in flight, and memory that runs out."""

import contextlib
import gc
import sys
import threading
import time
import weakref

import numpy as np
import pytest
from harness import on_gpus, python

import cubelet as cb
from cubelet.runtime import faults
from cubelet.runtime.cpu import llvm
from cubelet.runtime.devices import get_device

with_streams = pytest.mark.parametrize("device", ["cuda", "hip64"], indirect=True)


@cb.kernel
def slowly_copy(x, out, steps):
    state = cb.u32(1)
    for _ in range(steps):
        state = state * 1664525 + 1013904223 | 1
    out[cb.index()] = x[cb.index()] + (state == 0)


def copy(x, out):
    """On a real GPU it takes some milliseconds, which is time enough to free its arrays."""
    slowly_copy[cb.over(len(out))](x, out, 5_000_000 if out.device == "cuda" else 1)


@on_gpus
@pytest.mark.parametrize("on_a_stream", [False, True])
def test_arrays_that_are_freed_in_flight_are_not_reused_too_soon(device, on_a_stream):
    out, values = cb.zeros(64, device=device), np.arange(64, dtype=np.float32)
    x = cb.asarray(values, device=device)
    with cb.Stream(device) if on_a_stream else contextlib.nullcontext():
        copy(x, between := cb.empty(64, device=device))
        copy(between, out)
    del x, between
    others = [cb.zeros(64, device=device) for _ in range(8)]
    assert (out.numpy() == values).all() and not any(other.numpy().any() for other in others)


def test_a_launch_on_the_cpu_holds_arrays_that_another_thread_drops():
    @cb.kernel
    def wait_and_copy(flags, x, out):
        cb.atomic.store(flags, 0, 1)
        while not cb.atomic.load(flags, 1):
            pass
        out[0] = x[-1]

    flags, out, held = np.zeros(2, np.int32), np.zeros(1), [cb.asarray(np.full(1 << 20, 5.0))]
    (thread := threading.Thread(target=lambda: wait_and_copy[cb.over(1)](flags, held[0], out), daemon=True)).start()
    while thread.is_alive() and not flags[0]:
        time.sleep(0.001)
    alive = weakref.ref(held.pop())
    was_alive, flags[1] = alive() is not None, 1
    thread.join()
    assert was_alive and out[0] == 5 and alive() is None


@with_streams
def test_an_array_that_dies_in_one_cycle_with_its_streams(device, monkeypatch):
    api, destroyed, late = get_device(device).api, set(), []
    usual = api.function

    def watched(name):
        def call(*args):
            numbers = {getattr(arg, "value", None) for arg in args}
            late.extend(name for _ in numbers & destroyed)
            destroyed.update(numbers if name == "cuStreamDestroy_v2" else ())
            return usual(name)(*args)

        return call

    out, first, second = cb.zeros(64, device=device), cb.Stream(device), cb.Stream(device)
    with first:
        x = cb.zeros(64, device=device)
    with second:
        copy(x, cb.empty(64, device=device))
    handles, cycle = {int(first.handle), int(second.handle)}, [first, second, x]
    cycle.append(cycle)
    gc.collect()
    used = cb.memory_stats(device).used
    monkeypatch.setattr(api, "function", watched)
    del first, second, x, cycle
    gc.collect()
    gc.collect()
    assert not late and destroyed >= handles
    assert cb.memory_stats(device).used == used - out.nbytes


@with_streams
def test_a_lender_that_dies_in_one_cycle_with_its_loan(device):
    if device != "cuda" and "cuda" in cb.devices():
        pytest.skip("where there is a CUDA device, the interface means CUDA")
    events = []

    class Lender:
        def __init__(self, array):
            self.array, data = array, (array.pointer, False)
            self.__cuda_array_interface__ = {"version": 3, "shape": (64,), "typestr": "<f4", "data": data}

        def __del__(self):
            events.append("freed")

    lender, out = Lender(cb.asarray(np.ones(64, np.float32), device=device)), cb.zeros(64, device=device)
    cycle = [lender, cb.asarray(lender)]
    cycle.append(cycle)
    copy(cycle[1], out)
    del lender, cycle
    gc.collect()
    assert not events
    assert out.numpy().all() and events


@on_gpus
def test_a_kernel_that_is_freed_in_flight_still_reports_its_fault(device):
    cb.kernel(lambda x, i: cb.atomic.store(x, i, 1))[cb.over(1)](cb.zeros(4, cb.i32, device), 9)
    get_device(device).load.cache_clear()
    gc.collect()
    with pytest.raises(IndexError, match="9"):
        cb.sync()


def test_the_messages_of_freed_kernels_are_dropped_in_time():
    catalogue = faults.Catalogue()
    kept = catalogue.add([faults.Message(["kept"], IndexError)])
    numbers = [catalogue.add([faults.Message(["freed"], KeyError)]).number for _ in range(1000)]
    kinds = [type(catalogue.exception(number, [0])) for number in (kept.number, numbers[0], numbers[-1])]
    assert kinds == [IndexError, RuntimeError, KeyError]


def test_a_linker_is_freed_with_the_last_of_its_code(monkeypatch):
    linkers, usual = weakref.WeakValueDictionary(), llvm._linker
    monkeypatch.setattr(llvm, "_linker", lambda number: linkers.setdefault(number, usual(number)))
    binary = llvm.build("define void @f() { ret void }")
    libraries = [llvm.link(binary, ["f"]) for _ in range(200)]
    assert len(linkers) > 5
    del libraries
    assert len(linkers) <= 2


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps a process's memory")
def test_the_host_runs_out_of_memory_and_recovers():
    program = """
    import contextlib, resource
    import numpy as np
    import cubelet as cb

    @cb.kernel
    def through_shared_memory(x):
        tile = cb.shared(3 << 20, cb.f32)
        tile[cb.unit.pos + len(x) // 2] = 1
        cb.cube.sync()
        x[cb.unit.pos] = tile[len(x) // 2]

    @cb.autotune(units=[32, 64])
    def tuned(x, units):
        cb.ops.map(lambda v: v + 1, x[:64], out=x[:64])

    x = np.zeros(3 << 20, np.float32)
    uses = [lambda: cb.zeros(len(x)), lambda: cb.ops.cumsum(x), lambda: through_shared_memory[cb.grid(1, 64)](x)]
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 40, 1 << 40))
    for use in uses:
        use()
    tuned(x[:64])
    with open("/proc/self/statm") as pages:
        resource.setrlimit(resource.RLIMIT_DATA, (4096 * int(pages.read().split()[5]) + (64 << 20), 1 << 40))
    hoard = []
    with contextlib.suppress(MemoryError):
        while True:
            hoard.append(cb.empty(1 << 20))
    hoard.pop()
    for use in *uses, lambda: tuned(x):
        try:
            use()
        except MemoryError:
            print("no room")
    hoard.clear()
    for use in *uses, lambda: tuned(x):
        use()
    print(x.sum())
    """
    result = python(program, CUBELET_THREADS="1")
    assert (result.stdout, result.stderr) == ("no room\n" * 4 + "128.0\n", "")


@pytest.mark.parametrize("device", ["cuda", "hip64", "metal32"], indirect=True)
def test_an_operation_that_has_no_room_leaves_the_gpu_usable(device):
    x = cb.asarray(np.ones(4, np.float32), device=device)
    vast = cb.Array(device, cb.f32, (1 << 20, 1 << 20), (0, 0), x.pointer, x.owner)
    used = cb.memory_stats(device).used
    with pytest.raises(MemoryError, match=f"{device} has no room"):
        cb.ops.astype(vast, cb.f16)
    assert cb.memory_stats(device).used == used and cb.ops.sum(x).numpy() == 4


def test_compiles_share_the_builder_that_llvmlite_never_frees_whole(monkeypatch):
    made, create = [], llvm._binding().create_pass_builder
    monkeypatch.setattr(llvm._binding(), "create_pass_builder", lambda *args: made.append(args) or create(*args))
    for k in range(20):
        assert str(1000 + k) in llvm.assembly(f"define i32 @f() {{ ret i32 {1000 + k} }}", llvm.target())
    assert len(made) <= 2
