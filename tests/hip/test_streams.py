"""Streams and several devices. The stand-in's side streams run only when waited for, so a missing wait shows."""

import gc

import numpy as np
import pytest

import cubelet as cb
from cubelet.jit.launcher import CALLS_FOR_A_MEMO
from cubelet.runtime import repeat
from cubelet.runtime.devices import get_device


@cb.kernel
def double(x, out):
    out[cb.index()] = 2 * x[cb.index()]


def seen_now(array):
    return array.in_place().tolist()


@pytest.mark.parametrize("earlier", [0, CALLS_FOR_A_MEMO])
def test_readers_do_not_wait_for_each_other_and_freeing_waits_for_all(runtime, earlier):
    launch = cb.kernel(double.function)[cb.over(2)]
    x, first, second = (cb.asarray(each, cb.f32, "hip") for each in ([1, 2], [0, 0], [0, 0]))
    for _ in range(earlier):
        launch(second, first)
    with cb.Stream("hip") as slow:
        launch(x, first)
    with cb.Stream("hip") as quick:
        launch(x, second)
    quick.sync()
    assert (seen_now(first), seen_now(second), slow.record().is_done()) == ([0, 0], [2, 4], False)
    pointer = x.pointer
    del x
    quick.sync()
    assert (pointer in runtime.blocks, seen_now(first)) == (False, [2, 4])


def test_each_device_has_its_own_current_stream_and_they_wait_for_each_other(runtime):
    x, y = (cb.asarray([1, 2], cb.f32, device) for device in ("hip:1", "hip:2"))
    with cb.Stream("hip:1") as first, cb.Stream("hip:2") as second:
        double[cb.over(2)](x, x)
        second.wait(event := cb.Event("hip:1"))
        double[cb.over(2)](y, y)
    assert (seen_now(x), seen_now(y)) == ([1, 2], [1, 2])
    second.sync()
    assert (seen_now(x), seen_now(y), runtime.thread.device) == ([2, 4], [2, 4], 0)
    with pytest.raises(ValueError, match="events on hip:1 and hip:2 have different clocks"):
        second.record().seconds_since(event)
    assert first.record().seconds_since(event) > 0


def test_an_array_goes_straight_to_another_device_in_its_streams_order(runtime):
    x = cb.asarray([1, 2], cb.f32, "hip:1")
    before = runtime.calls.copy()
    with cb.Stream("hip:1") as home, cb.Stream("hip:3"):
        double[cb.over(2)](x, x)
        moved = cb.asarray(x, device="hip:3")
        double[cb.over(2)](x, x)
    assert [name for name in runtime.calls - before if "Memcpy" in name] == ["hipMemcpyPeerAsync"]
    home.sync()
    assert (seen_now(moved), seen_now(x)) == ([2, 4], [4, 8])


def test_only_a_copy_with_pinned_memory_leaves_the_host_free(runtime):
    x, pinned, plain = cb.asarray([1, 2], cb.f32, "hip"), cb.pinned(2, device="hip"), np.zeros(2, np.float32)
    pinned[:] = 0
    with cb.Stream("hip"):
        cb.copy(x, pinned)
        assert not pinned.any()
        cb.copy(x, plain)
        assert pinned.tolist() == plain.tolist() == [1, 2]
    with cb.capture(), pytest.raises(RuntimeError, match=r"not pinned cannot be captured.*cb.pinned"):
        cb.copy(plain, x)


def test_lent_memory_is_freed_only_once_the_device_is_idle(runtime):
    capsule = (x := cb.zeros(2, device="hip")).__dlpack__()
    pointer = x.pointer
    del x, capsule
    assert pointer in runtime.blocks
    cb.sync()
    assert pointer not in runtime.blocks


def test_memory_that_is_still_to_be_freed_serves_when_there_is_no_other(runtime):
    with cb.Stream("hip"):
        for _ in range(2):
            assert cb.empty(10 << 30, cb.u8, "hip").nbytes == 10 << 30


def test_a_graph_and_its_kernel_outlive_their_replay(runtime):
    x = cb.asarray([1, 2], cb.f32, "hip")
    runtime.default_streams[0].is_lazy = True
    with cb.capture() as graph:
        cb.kernel(double.function)[cb.over(2)](x, x)
    graph.replay()
    del graph
    get_device("hip").load.cache_clear()
    gc.collect()
    assert x.numpy().tolist() == [2, 4]


@pytest.mark.parametrize("is_captured", [False, True])
def test_a_kernel_on_a_side_stream_stays_loaded_only_if_it_was_captured(runtime, is_captured):
    def unloads():
        get_device("hip").load.cache_clear()
        gc.collect()
        cb.sync()
        return runtime.calls["hipModuleUnload"]

    launch, x, before = cb.kernel(double.function)[cb.over(2)], cb.zeros(2, device="hip"), unloads()
    with cb.Stream("hip") as stream:
        for _ in range(CALLS_FOR_A_MEMO + 9):
            launch(x, x)
        if is_captured:
            runtime.hipStreamBeginCapture(stream.handle, 0)
            launch(x, x)
            assert len(runtime.handles[runtime.end_capture(stream.handle)].jobs) == 1
    assert repeat.hits(launch.__call__) >= 9
    del launch
    assert unloads() - before == (not is_captured)


def test_a_small_array_on_the_default_stream_needs_no_call_to_the_driver(runtime):
    pointers = {cb.empty(100, device="hip").pointer}
    before = runtime.calls.copy()
    pointers |= {cb.empty(100, device="hip").pointer for _ in range(3)}
    assert (len(pointers), runtime.calls) == (1, before)
    with cb.Stream("hip"):
        assert cb.empty(100, device="hip").pointer not in pointers
    pointers |= {cb.empty(size, device="hip").pointer for size in range(101, 200)}
    assert len(pointers & runtime.blocks.keys()) <= 16
    cb.release_memory("hip")
    assert not pointers & runtime.blocks.keys()


def test_an_event_outlives_its_stream(runtime):
    event = get_device("hip").mark(get_device("hip").new_stream())
    gc.collect()
    cb.sync()
    assert event.is_done()


def test_what_is_freed_on_one_device_does_not_spoil_a_graph_on_another(runtime):
    doomed = [cb.pinned(1, device="hip:1")]
    get_device("hip").replayer([lambda stream: doomed.clear()])(0)
    assert [call[0] for call in get_device("hip:1").deferred] == ["cuMemFreeHost"]
