"""The CPU's pool of threads, and launches from several of Python's threads and processes."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import python

import cubelet as cb

# Each cube waits for the others, so the launch ends only if each has a thread to itself.
MEETING = """
    import os
    import numpy as np
    import cubelet as cb

    @cb.kernel
    def meet(arrived):
        if cb.unit.pos == 0:
            cb.atomic.add(arrived, 0, 1)
            while cb.atomic.load(arrived, 0) < cb.cube.count:
                pass

    def gather(cubes):
        meet[cb.grid(cubes, 1024)](arrived := np.zeros(1, np.int32))
        print(arrived[0], flush=True)
"""


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="the cores of a process cannot be counted")
def test_every_core_gets_a_thread():
    cores = len(os.sched_getaffinity(0))
    result = python(f"{MEETING}\n    gather({cores})", CUBELET_THREADS="")
    assert (result.stdout, result.stderr, result.returncode) == (f"{cores}\n", "", 0)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_threads_are_woken_and_are_started_anew_after_a_fork():
    program = f"""{MEETING}
    import time
    gather(5)
    time.sleep(0.2)
    gather(5)
    if os.fork():
        os.wait()
    gather(4)
    """
    result = python(program, CUBELET_THREADS="5")
    assert (result.stdout.split(), result.returncode) == (["5", "5", "4", "4"], 0)


@pytest.mark.parametrize("count", ["0", "many"])
def test_a_bad_thread_count_is_named(count):
    assert f"CUBELET_THREADS is '{count}'" in python(f"{MEETING}\n    gather(1)", CUBELET_THREADS=count).stderr


def test_a_launch_lets_other_python_threads_run():
    @cb.kernel
    def wait(flags):
        cb.atomic.store(flags, 0, 1)
        while not cb.atomic.load(flags, 1):
            pass

    flags = np.zeros(2, np.int32)
    thread = threading.Thread(target=wait[cb.over(1)], args=[flags], daemon=True)
    thread.start()
    while thread.is_alive() and not flags[0]:
        thread.join(0.001)
    flags[1] = 1
    thread.join()
    assert flags[0] == 1


def test_python_threads_launch_at_once(device):
    @cb.kernel
    def add(x, amount):
        x[cb.index()] += amount

    def work(k):
        x = cb.zeros(400_000 + k, [cb.f32, cb.i32, cb.i64][k % 3], device)
        for _ in range(50):
            add[cb.over(len(x))](x, k)
        return set(x.numpy().tolist())

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(6))) == [{50 * k} for k in range(6)]


def test_a_fault_on_the_cpu_is_raised_in_its_own_thread():
    @cb.kernel
    def scatter(x, shift):
        x[cb.index() + shift] = 1

    def faults(shift):
        try:
            scatter[cb.over(500_000)](np.zeros(500_000, np.uint8), shift)
        except IndexError:
            return True
        return False

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(faults, [0, 1] * 50)) == [False, True] * 50


def test_each_cube_runs_once_when_threads_have_parts_of_their_own():
    program = """
    import numpy as np
    import cubelet as cb

    @cb.kernel
    def count(runs, rounds):
        for _ in range(rounds[cb.cube.pos]):
            runs[cb.cube.pos] += 1

    for cubes in 600, 601, 1000, 4099, 700_001, 600:
        rounds = np.arange(cubes) % 7 + 1
        count[cb.grid(cubes, 1)](runs := np.zeros(cubes, np.int64), rounds)
        print(np.array_equal(runs, rounds))
    """
    assert python(program, CUBELET_THREADS="5").stdout.split() == ["True"] * 6
