"""What the HIP driver asks of AMD's runtime, as the stand-in sees it."""

import ctypes
import mmap
import re
import sys
import threading

import numpy as np
import pytest

import cubelet as cb
from cubelet.jit.launcher import CALLS_FOR_A_MEMO
from cubelet.runtime.gpu.driver import Word
from cubelet.runtime.hip import driver, hiprtc, launch, rocm


@cb.kernel
def bump(x, by):
    x[cb.index()] += by


@cb.kernel
def store_at(x, i):
    x[i] = 1


def test_each_chip_is_a_device(runtime):
    names = [name for name in cb.devices() if name.startswith("hip")]
    assert names == ["hip", "hip:1", "hip:2", "hip:3"]
    targets = [(str(target), target.plane_size) for target in map(cb.get_target, names)]
    assert targets == [("hip:gfx942", 64), ("hip:gfx1100", 32), ("hip:gfx90a", 64), ("hip:gfx1201", 32)]


def test_a_device_past_the_last(runtime):
    with pytest.raises(ValueError, match="there is no device hip:4: this machine has 4 HIP devices"):
        cb.zeros(1, device="hip:4")


USE_THE_FIRST = """
    print([name for name in cb.devices() if name.startswith("hip")])
    cb.kernel(lambda x: None)[cb.over(1)](cb.zeros(1, device="hip"))
"""


def test_a_machine_with_no_gpu(on_a_machine_with):
    output = on_a_machine_with([], USE_THE_FIRST)
    assert output.startswith("[]\n")
    assert "RuntimeError: there is no HIP device: no ROCm-capable device is detected (hipErrorNoDevice)" in output


def test_an_unknown_chip_is_left_out(on_a_machine_with):
    output = on_a_machine_with(["gfx90c:xnack-", "gfx1100"], USE_THE_FIRST)
    assert output.startswith("['hip:1']\n")
    assert "ValueError: unknown HIP architecture 'gfx90c'" in output


def test_an_old_runtime(on_a_machine_with):
    output = on_a_machine_with(["gfx90a"], f"\n    runtime.version = 50731921{USE_THE_FIRST}")
    assert output.startswith("[]\n")
    assert "the HIP runtime is of ROCm 5, and cubelet needs 6 or later" in output


def test_a_chip_that_hiprtc_would_crash_on(runtime):
    with pytest.raises(ValueError, match="the installed hiprtc cannot compile for gfx1209"):
        assert bump[cb.over(4)].compile("hip:gfx1209", np.zeros(4), 1).binary


def test_the_threads_device_is_left_as_it_was(runtime, monkeypatch):
    monkeypatch.setattr(runtime.thread, "device", 3)
    x = cb.zeros(4, cb.i32, "hip:1")
    for _ in range(CALLS_FOR_A_MEMO + 5):
        bump[cb.over(4)](x, 1)
    assert (x.numpy() == CALLS_FOR_A_MEMO + 5).all()
    assert (runtime.thread.device, runtime.thread.error) == (3, 0)


def test_a_new_thread_needs_no_setting_up(runtime):
    bump[cb.over(4)](x := cb.zeros(4, cb.i32, "hip:2"), 1)
    thread = threading.Thread(target=bump[cb.over(4)], args=(x, 2))
    thread.start()
    thread.join()
    assert (x.numpy() == 3).all()


def test_arrays_on_two_devices_are_refused(runtime):
    with pytest.raises(ValueError, match="`x` is on hip and `by` is on hip:1"):
        bump[cb.over(4)](cb.zeros(4, device="hip"), cb.zeros(4, device="hip:1"))


def test_an_array_moves_between_devices(runtime):
    moved = cb.asarray(cb.asarray(np.arange(5), device="hip"), device="hip:3")
    assert (moved.device, runtime.blocks[moved.pointer].device) == ("hip:3", 3)
    assert moved.numpy().tolist() == [0, 1, 2, 3, 4]


def test_a_launch_only_launches(runtime):
    store_at[cb.over(1)](x := cb.zeros(4, device="hip"), 1)
    before = runtime.calls.copy()
    store_at[cb.over(1)](x, 2)
    assert (runtime.calls - before).keys() - {"hipFreeAsync"} == {"hipGetDevice", "hipModuleLaunchKernel"}


def test_a_memo_launches_without_the_launcher(runtime):
    x, y = (cb.zeros(8, cb.i32, "hip") for _ in "xy")
    repeated = cb.kernel(bump.function)[cb.over(8)]
    for _ in range(CALLS_FOR_A_MEMO):
        repeated(x, 1)
    repeated.launcher = None
    repeated(y, 7)
    assert (x.numpy()[0], y.numpy()[0]) == (CALLS_FOR_A_MEMO, 7)


def test_memory_is_freed_after_the_work_that_uses_it(runtime):
    runtime.default_streams[0].is_lazy = True
    bump[cb.over(4)](x := cb.zeros(1 << 22, device="hip"), 1)  # too large to be kept spare
    pointer = x.pointer
    del x
    assert pointer in runtime.blocks
    cb.sync()
    assert pointer not in runtime.blocks


def test_running_out_of_memory_leaves_no_error_for_torch_to_find(runtime):
    with pytest.raises(MemoryError, match=f"hip:1 has no room for an array of {1 << 42} bytes"):
        cb.empty(1 << 40, device="hip:1")
    assert runtime.thread.error == 0


def test_a_fault_is_raised_at_the_first_call_after_the_kernel_ends(runtime):
    x, stream = cb.zeros(4, device="hip"), runtime.default_streams[0]
    store_at[cb.over(1)](x, 1)
    stream.is_lazy = True
    store_at[cb.over(1)](x, 9)
    cb.empty(1)
    stream.run()
    with pytest.raises(IndexError, match="9"):
        cb.empty(1)
    store_at[cb.over(1)](x, 3)
    assert x.numpy().tolist() == [0, 1, 0, 1]


def test_a_forked_process_never_calls_the_runtime(on_a_machine_with):
    program = f"""
    import os

    @cb.kernel
    def bump(x):
        x[cb.index()] += 1

    x = cb.zeros(4, device="hip")
    for _ in range({CALLS_FOR_A_MEMO}):
        bump[cb.over(4)](x)
    if not os.fork():
        runtime.calls.clear()
        for attempt in lambda: bump[cb.over(4)](x), lambda: bump[cb.over(3)](x), x.numpy:
            try:
                attempt()
            except RuntimeError as error:
                print(error)
        del x
        print(dict(runtime.calls), flush=True)
        os._exit(0)
    os.wait()
    """
    refusal = "HIP cannot be used in a forked process: start processes with multiprocessing's 'spawn'\n"
    assert on_a_machine_with(["gfx1100"], program).startswith(3 * refusal + "{}\n")


def test_the_native_launcher_declares_what_amd_does(runtime):
    declared = re.findall(r"declare i32 @(hip\w+)\((.*)\)", launch._SOURCE)
    assert len(declared) == 3
    for name, params in declared:
        theirs = [param.ctype for param in getattr(driver.HIP.library(), name).params]
        assert params.split(", ") == ["ptr" if t is ctypes.c_void_p else f"i{8 * ctypes.sizeof(t)}" for t in theirs]


def test_hiprtc_is_called_as_amd_declares(runtime):
    compile, options = hiprtc.compile.__wrapped__, ["--offload-arch=gfx90a"]
    assert compile('extern "C" __global__ void nothing() {}', options).startswith(b"\x7fELF")
    with pytest.raises(RuntimeError, match=r"(?s)hiprtc refused its code.*unknown type name 'nonsense'"):
        compile("nonsense x;", options)


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        ((ctypes.byref(Word()),), "takes 2 arguments"),
        ((ctypes.byref(Word()), 16), "`size_t size` of hipMalloc"),
        ((ctypes.byref(ctypes.c_int()), Word(16)), "too small"),
    ],
)
def test_the_stand_in_refuses_a_wrong_call(runtime, args, complaint):
    with pytest.raises(AssertionError, match=complaint):
        driver.HIP.call("hipMalloc", *args)


@pytest.mark.skipif(sys.platform != "linux", reason="ROCm is looked for only on Linux")
def test_where_rocm_is_looked_for(tmp_path, monkeypatch):
    """A library that no machine has stands for ROCm's."""
    places = ["loaded", "site/torch/lib", "site/_rocm_sdk_core/lib", "rocm/lib", "conda/lib"]
    files = [tmp_path / place / "libexample.so.6" for place in places]
    for file in files:
        file.parent.mkdir(parents=True)
        file.touch()
    monkeypatch.setattr(rocm, "_loaded", lambda: [str(tmp_path / "loaded")])
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "rocm"))
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path / "conda"))
    for file in files:
        assert rocm.find.__wrapped__("example") == str(file)
        file.unlink()
    with pytest.raises(RuntimeError, match=r"libexample.so, on Linux, and it was not found: .* set ROCM_PATH"):
        rocm.require("example")


def test_a_runtime_that_the_process_has_loaded_is_seen(runtime, tmp_path):
    with (tmp_path / "libamdhip64.so.6").open("w+b") as file:
        file.truncate(16)
        with mmap.mmap(file.fileno(), 16):
            assert rocm._loaded() == [str(tmp_path)]
