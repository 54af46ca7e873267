"""Barriers, asynchronous copies and clusters."""

import numpy as np
import pytest

import cubelet as cb
from cubelet import cluster, cube, plane, unit


@pytest.mark.parametrize("producers", ["plane", "unit"])
def test_a_producer_runs_ahead_of_consumers_by_a_ring_of_stages(run, producers):
    @cb.kernel
    def kernel(x, out):
        ring, count = cb.shared(2, cb.i32), plane.size if producers == "plane" else 1
        full, empty = cb.barrier(1, 2), cb.barrier(cube.size - count, 2)
        if unit.pos < count:
            for k in range(len(x)):
                if unit.pos == 0:
                    empty[k % 2].wait_parity(k // 2 + 1)
                    ring[k % 2] = x[k]
                    full[k % 2].arrive()
        else:
            total = 0
            for k in range(len(x)):
                full[k % 2].wait_parity(k // 2)
                total = 3 * total + ring[k % 2]
                empty[k % 2].arrive()
            out[cube.pos, unit.pos] = total + plane.sum(1)

    x = np.arange(1, 8, dtype=np.int32)
    run(kernel[cb.grid(2, 3 * run.lanes)], x, out := np.zeros((2, 3 * run.lanes), np.int32))
    expected = np.full(3 * run.lanes, np.polyval(x, 3) + run.lanes)
    expected[: run.lanes] = 0 if producers == "plane" else [0, *expected[1 : run.lanes] - 1]
    assert np.array_equal(out, [expected] * 2)


def test_tokens_split_a_sync_in_two_beside_whole_syncs_and_early_returns(run):
    @cb.kernel
    def kernel(out, rounds):
        ring, barrier = cb.shared((2, 70), cb.i32), cb.barrier(70)
        if unit.pos >= 70:
            return
        mine = unit.pos
        for k in range(rounds):
            ring[k % 2, unit.pos] = mine
            token = barrier.arrive()
            mine *= 2
            barrier.wait(token)
            mine += ring[k % 2, (unit.pos + 33) % 70]
        cube.sync()
        ring[0, unit.pos] = mine
        cube.sync()
        out[unit.pos] = ring[0, 69 - unit.pos]

    run(kernel[cb.grid(1, 100)], out := np.zeros(70, np.int32), 3)
    expected = np.arange(70)
    for _ in range(3):
        expected = 2 * expected + np.roll(expected, -33)
    assert np.array_equal(out, expected[::-1])


def test_the_cpu_reports_a_deadlock_at_its_line():
    @cb.kernel
    def kernel(out):
        barrier = cb.barrier(cube.size + 1)
        if plane.pos:
            barrier.wait(barrier.arrive())
        cube.sync()
        out[0] = 1

    with pytest.raises(RuntimeError, match=r"(?s)deadlock.*in unit 32.*barrier\.wait"):
        kernel[cb.grid(1, 64)](np.zeros(1))


def test_a_fault_does_not_leave_the_others_waiting(run):
    @cb.kernel
    def kernel(x, i):
        barrier = cb.barrier(1)
        if unit.pos == 0:
            x[i] = 1
            barrier.arrive()
        barrier.wait_parity(0)

    with pytest.raises(IndexError):
        run(kernel[cb.grid(1, 128)], np.zeros(4, np.int32), 4)


@pytest.mark.parametrize(("type", "count", "skip"), [(cb.f16, 8, 0), (cb.f32, 6, 0), (cb.u8, 4, 0), (cb.f16, 8, 3)])
@pytest.mark.parametrize("waits_on", ["group", "barrier"])
def test_copies_land_with_zeros_after_a_short_source(run, type, count, skip, waits_on):
    @cb.kernel
    def kernel(x, out, skip):
        tile, barrier = cb.shared(64 * count, type), cb.barrier(64)
        cb.copy_async(tile[count * unit.pos :], x[skip + count * unit.pos :], count)
        if waits_on == "group":
            cb.commit_copies()
            cb.commit_copies()
            cb.wait_copies(1)
            cube.sync()
        else:
            barrier.arrive_after_copies()
            barrier.wait_parity(0)
        for k in range(unit.pos, len(tile), 64):
            out[k] = tile[k]

    x = (np.arange(50 * count + 1) % 200 + 1).astype(type.dtype)
    run(kernel[cb.grid(1, 64)], x, out := np.ones(64 * count, type.dtype), skip)
    assert np.array_equal(out, np.pad(x[skip:], (0, len(out) - len(x) + skip)))


def test_positions_in_clusters(run):
    @cb.kernel
    def kernel(out):
        if unit.pos == cube.size - 1:
            out[cube.z, cube.y, cube.x] = cluster.x, cluster.y, cluster.z, cluster.rank, cluster.size, cube.pos, unit.y

    run(kernel[cb.grid((4, 3, 2), (5, 8), cluster=(2, 3))], out := np.zeros((2, 3, 4, 7), np.int32))
    z, y, x = np.indices(out.shape[:3])
    assert np.array_equal(out, np.stack([x % 2, y, 0 * z, x % 2 + 2 * y, 0 * z + 6, x + 4 * y + 12 * z, 0 * z + 7], -1))


@pytest.mark.parametrize("size", [1, 4])
def test_cubes_read_write_and_update_each_others_shared_memory(run, size):
    @cb.kernel
    def kernel(x, out):
        own, inbox, total = cb.shared(40, cb.f32), cb.shared(40, cb.f32), cb.shared(1, cb.i32)
        own[unit.pos], total[0] = x[cube.pos, unit.pos], 0
        cluster.sync()
        neighbour = (cluster.rank + 1) % cluster.size
        cluster.shared(inbox, neighbour)[39 - unit.pos] = own[unit.pos]
        cb.atomic.add(cluster.shared(total, 0), 0, cube.pos)
        cluster.sync()
        out[cube.pos, unit.pos] = inbox[unit.pos], cluster.shared(own, neighbour)[unit.pos], cluster.shared(total, 0)[0]

    x = np.arange(320, dtype=np.float32).reshape(8, 40)
    run(kernel[cb.grid(8, 40, cluster=size)], x, out := np.zeros((8, 40, 3), np.float32))
    groups = x.reshape(-1, size, 40)
    assert np.array_equal(out[..., 0], np.roll(groups, 1, 1).reshape(8, 40)[:, ::-1])
    assert np.array_equal(out[..., 1], np.roll(groups, -1, 1).reshape(8, 40))
    assert np.array_equal(out[:, 0, 2], 40 * np.arange(8).reshape(-1, size).sum(1).repeat(size))


def test_a_barrier_hands_data_to_another_cube(run):
    @cb.kernel
    def kernel(out):
        inbox, barrier = cb.shared(32, cb.i32), cb.barrier(32)
        if cluster.rank:
            barrier.wait_parity(0)
        value = inbox[unit.pos] + 1 if cluster.rank else unit.pos
        out[cube.pos, unit.pos] = value
        if cluster.rank < 2:
            cluster.shared(inbox, cluster.rank + 1)[unit.pos] = value
            barrier.arrive(rank=cluster.rank + 1)

    run(kernel[cb.grid(6, 32, cluster=3)], out := np.zeros((6, 32), np.int32))
    assert np.array_equal(out, np.arange(6)[:, None] % 3 + np.arange(32))


def test_a_fault_in_one_cube_of_a_cluster_leaves_the_device_usable(run):
    @cb.kernel
    def kernel(out):
        own = cb.shared(32, cb.i32)
        own[unit.pos] = out[cube.pos, 0]
        cluster.sync()
        out[cube.pos, unit.pos] = cluster.shared(own, 1 - cluster.rank)[unit.pos] + 1

    with pytest.raises(IndexError):
        run(kernel[cb.grid(2, 32, cluster=2)], np.zeros((1, 32), np.int32))
    run(kernel[cb.grid(2, 32, cluster=2)], out := np.zeros((2, 32), np.int32))
    assert np.all(out == 1)


@pytest.mark.parametrize("count", [1, 64, 128])
def test_units_that_leave_a_cluster_at_a_fault_do_not_hold_up_their_cube(run, count):
    @cb.kernel
    def kernel(out, count):
        own = cb.shared(128, cb.i32)
        assert cluster.rank or unit.pos >= count
        own[unit.pos] = plane.max(1)
        cube.sync()
        cluster.sync()
        out[cube.pos, unit.pos] = cluster.shared(own, 1 - cluster.rank)[unit.pos]

    with pytest.raises(AssertionError):
        run(kernel[cb.grid(2, 128, cluster=2)], out := np.zeros((2, 128), np.int32), count)
    run(kernel[cb.grid(2, 128, cluster=2)], out, 0)
    assert np.all(out == 1)


@pytest.mark.parametrize(("cubes", "size", "message"), [(5, 2, "whole number of clusters"), (9, 9, "from 1 to 8")])
def test_bad_clusters_are_refused(cubes, size, message):
    with pytest.raises(ValueError, match=message):
        cb.grid(cubes, 32, cluster=size)


def test_the_cpu_reports_more_bytes_than_were_expected():
    @cb.kernel
    def kernel(x):
        barrier = cb.barrier(1)
        barrier.arrive(expect=32)
        cb.tensor_map(x).load(cb.shared(16, cb.f32), 0, barrier)
        barrier.wait_parity(0)

    with pytest.raises(RuntimeError, match="more arrivals or bytes"):
        kernel[cb.grid(1, 1)](np.zeros(16, np.float32))
