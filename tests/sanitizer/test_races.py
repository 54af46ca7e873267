"""Races between units, planes, cubes and indices, and each way of ordering them."""

import numpy as np
import pytest
from sanitizer.findings import found, marks, units

import cubelet as cb
from cubelet import Const, absolute, cluster, cube, plane, unit


def words(*sizes):
    return lambda: [np.zeros(size, np.int32) for size in sizes]


@cb.kernel
def reverse(out, ok: Const):
    tile = cb.shared(cube.size, cb.i32)
    tile[unit.pos] = unit.pos  # write
    if ok:
        cube.sync()
    out[absolute.pos] = tile[cube.size - 1 - unit.pos]  # read


def test_a_read_before_another_planes_write_is_a_race_and_not_just_unwritten():
    error = found(reverse[cb.grid(2, 64)], words(128))
    assert (error.kind, marks(error), units(error)) == ("race", ["read", "write"], [(0, 31), (0, 32)])
    assert "a race on shared memory, at `tile[32]`, in kernel reverse" in str(error)
    assert "Unit 31 of cube 0 reads it" in str(error) and "Unit 32 of cube 0 writes it" in str(error)


@cb.kernel
def rotate(out, steps, ok: Const):
    tile, value = cb.shared(cube.size, cb.i32), unit.pos
    if unit.pos >= 48:
        return
    for _ in range(steps):
        tile[unit.pos] = value  # write
        cube.sync()
        value = tile[(unit.pos + 1) % 48]  # read
        if ok:
            cube.sync()
    out[unit.pos] = value


def test_a_write_in_the_next_iteration_after_an_early_return():
    error = found(rotate[cb.grid(1, 64)], lambda: [*words(64)(), 3])
    assert (marks(error), units(error)) == (["read", "write"], [(0, 47), (0, 0)])


@cb.kernel
def swap_with(out, mask: Const, ok: Const):
    tile = cb.shared(cube.size, cb.i32)
    tile[unit.pos] = unit.pos  # write
    if ok or unit.pos % 2:
        plane.sync()
    out[unit.pos] = tile[unit.pos ^ mask]  # read


def test_a_planes_sync_orders_only_the_lanes_that_reach_it():
    error = found(swap_with[cb.grid(1, 64)], lambda: [*words(64)(), 2])
    assert (marks(error), units(error)) == (["write", "read"], [(0, 2), (0, 0)])


def test_the_planes_size_is_the_chips():
    (out,), launch = words(64)(), swap_with[cb.grid(1, 64)]
    with cb.sanitize("hip:gfx942"):
        launch(out, 32, True)
    assert out.tolist() == [k ^ 32 for k in range(64)]
    with cb.sanitize("cuda:sm_80"), pytest.raises(cb.SanitizerError, match="race"):
        launch(out, 32, True)


@cb.kernel
def all_read_and_one_writes(x, out, writer, ok: Const):
    out[unit.pos] = x[0]  # read
    cube.sync() if ok else plane.sync()
    if unit.pos == writer:
        x[0] = 1  # write


@pytest.mark.parametrize("writer", [0, 64, 95])
def test_a_reader_in_another_plane_is_remembered_among_many(writer):
    error = found(all_read_and_one_writes[cb.grid(1, 96)], lambda: [*words(1, 96)(), writer])
    parties = dict(zip(marks(error), error.parties, strict=True))
    assert parties["write"].unit == writer and parties["read"].unit // 32 != writer // 32


@cb.kernel(checked=False)
def pairs(out, ok: Const):
    out[unit.pos if ok else unit.pos // 2] = unit.pos  # write


def test_two_lanes_of_one_store():
    error = found(pairs[cb.grid(1, 32)], words(32))
    assert marks(error) == ["write", "write"] and sorted(units(error)) == [(0, 0), (0, 1)]


@cb.kernel
def across_cubes(out, ok: Const):
    out[absolute.pos] = 1  # write
    cube.sync()
    if unit.pos == 0:
        out[max(absolute.pos + (1 if ok else -1), 0)] += 1  # update


def test_a_cubes_sync_does_not_order_other_cubes():
    error = found(across_cubes[cb.grid(3, 8)], words(24))
    assert (marks(error), units(error)) == (["write", "update"], [(0, 7), (1, 0)])


@cb.kernel
def far_apart(x, ok: Const):
    i = cb.index()
    x[i if ok or i < len(x) - 1 else 0] += 1  # update


def test_the_first_and_last_indices_of_a_launch_that_threads_share():
    assert sorted(units(found(far_apart[cb.over(500_000)], words(500_000)))) == [(0,), (499_999,)]


@cb.kernel
def mirror(x, ok: Const):
    i, j = cb.indices()
    if j > i or not ok:
        x[i, j] = x[j, i]


def test_indices_with_two_axes():
    error = found(mirror[cb.over(40, 40)], words((40, 40)))
    assert units(error) == [(0, 1), (1, 0)] and "at `x[0, 1]`" in str(error)


@cb.kernel
def widen(x, out):
    out[cb.index()] = x[cb.index()]


def test_arguments_that_overlap():
    x, launch = np.zeros(64, np.int32), widen[cb.over(32)]
    with cb.sanitize():
        for source, out in (x, x), (x[::2], x[1::2]), (x[32:], x), (x.view(np.uint8)[1::4], x):
            launch(source, out)
        for source, out in (x[1:], x), (x[31::-1], x), (x.view(np.uint8), x):
            with pytest.raises(cb.SanitizerError, match="through `x`, which overlaps"):
                launch(source, out)
        with pytest.raises(cb.SanitizerError, match="writes it"):
            launch(x, np.lib.stride_tricks.as_strided(np.zeros(1, np.int32), [32], [0]))


@cb.kernel
def count(counts, out, ok: Const):
    cb.atomic.add(counts, 0, 1)  # atomic
    if ok:
        cube.sync()
    if unit.pos == cube.size - 1:
        out[0] = counts[0]  # plain


@cb.kernel
def count_in_cubes(counts, ok: Const):
    own = cb.shared(4, cb.i32)
    if unit.pos < 4:
        own[unit.pos] = 0
    cube.sync()
    cb.atomic.add(own, unit.pos % 4, 1, scope="cube")
    cube.sync()
    if unit.pos < 4:
        cb.atomic.add(counts, unit.pos, own[unit.pos], scope="device" if ok else "cube")  # total


def test_an_atomic_and_a_plain_access():
    assert marks(found(count[cb.grid(1, 64)], words(1, 1))) == ["atomic", "plain"]


def test_atomics_whose_scope_is_too_narrow():
    error = found(count_in_cubes[cb.grid(2, 64)], words(4))
    assert (marks(error), units(error)) == (["total", "total"], [(0, 0), (1, 0)])


@cb.kernel
def last_cube_sums(parts, done, out, flaw: Const, by_fences: Const, ok: Const):
    is_last, flaw = cb.shared(1, cb.bool), None if ok else flaw
    parts[absolute.pos] = 1  # write
    if flaw != "sync":
        cube.sync()
    if unit.pos == 0:
        if by_fences and flaw != "release":
            cb.fence()
        order = "relaxed" if by_fences else {"release": "acquire", "acquire": "release"}.get(flaw, "acq_rel")
        is_last[0] = cb.atomic.add(done, 0, 1, order=order) == cube.count - 1
        if by_fences and flaw != "acquire":
            cb.fence()
    cube.sync()
    if is_last[0]:
        cb.atomic.add(out, 0, sum(parts[unit.pos :: cube.size]))  # read
        if unit.pos == 1:
            done[0] = 0


@pytest.mark.parametrize("by_fences", [False, True])
@pytest.mark.parametrize("flaw", ["sync", "release", "acquire"])
def test_a_release_and_an_acquire_order_cubes(flaw, by_fences):
    error = found(last_cube_sums[cb.grid(50, 40)], lambda: [*words(2000, 1, 1)(), flaw, by_fences])
    assert marks(error) == ["write", "read"] and [cube for cube, _ in units(error)] == [0, 49]


@cb.kernel
def relay(data, flags, ok: Const):
    if cube.pos < 2:
        data[cube.pos] = 1  # write
        cb.atomic.store(flags, cube.pos, 1, order="release")
    else:
        while not cb.atomic.load(flags, 0 if ok else 1, order="acquire"):
            pass
        data[2] = data[0]  # read


def test_a_wait_for_the_wrong_flag():
    assert units(found(relay[cb.grid(3, 1)], words(3, 2))) == [(0, 0), (2, 0)]


@cb.kernel
def locked(lock, total, ok: Const):
    while cb.atomic.compare_exchange(lock, 0, 0, 1, order="acquire"):
        pass
    total[0] += 1  # update
    cb.atomic.store(lock, 0, 0, order="release" if ok else "relaxed")


def test_a_lock_among_indices():
    assert units(found(locked[cb.over(300)], words(1, 1))) == [(0,), (1,)]


@cb.kernel
def from_a_neighbour(out, ok: Const):
    own = cb.shared(cube.size, cb.i32)
    own[unit.pos] = cube.pos  # write
    cluster.sync() if ok else cube.sync()
    out[cube.pos, unit.pos] = cluster.shared(own, 1 - cluster.rank)[unit.pos]  # read


def test_shared_memory_across_a_cluster():
    error = found(from_a_neighbour[cb.grid((2, 2), 40, cluster=(1, 2))], words((4, 40)))
    assert sorted(marks(error)) == ["read", "write"] and {cube for cube, _ in units(error)} == {0, 2}


@cb.kernel
def produce(out, steps, ok: Const):
    tile, full, free = cb.shared(32, cb.i32), cb.barrier(32), cb.barrier(32)
    for step in range(steps):
        if plane.pos == 0:
            free.wait_parity(step + 1)
            tile[plane.lane] = step  # write
            full.arrive()
        else:
            full.wait_parity(step)
            if not ok:
                free.arrive()
            out[step, plane.lane] = tile[31 - plane.lane]  # read
            if ok:
                free.arrive()


def test_a_barrier_orders_only_what_comes_before_the_arrival():
    error = found(produce[cb.grid(1, 64)], lambda: [*words((4, 32))(), 4])
    assert (marks(error), units(error)) == (["read", "write"], [(0, 63), (0, 0)])


@cb.kernel
def in_chunks(out, step, length):
    for k in range(cb.index() * step, min(cb.index() * step + length, len(out))):
        out[k] = 1


@cb.kernel
def flattened(out, step, _):
    i, j = cb.indices()
    out[i * step + j] += 1


@cb.kernel
def strided(out, step, _):
    for k in range(absolute.pos, len(out), step):
        out[k] = 1


@cb.kernel
def with_a_neighbour(out, step, _):
    out[step * cb.index()] = out[step * cb.index() + 7]


@pytest.mark.parametrize(
    "launch", [in_chunks[cb.over(5)], flattened[cb.over(5, 8)], strided[cb.grid(2, 4)], with_a_neighbour[cb.over(9)]]
)
def test_indices_that_keep_units_apart_only_with_some_arguments(launch):
    with cb.sanitize():
        for step in 8, 9, 8:
            launch(np.zeros(90), step, 8)
        for step in 7, 1:
            with pytest.raises(cb.SanitizerError):
                launch(np.zeros(90), step, 8)


@cb.kernel
def leaders_write(out, flaw: Const, ok: Const):
    tile, flaw = cb.shared(plane.count, cb.i32), None if ok else flaw
    if plane.lane == 0:
        tile[0 if flaw == "planes" else plane.pos] = 1
    if plane.lane == (flaw == "lanes"):
        tile[plane.pos] = 2
    cube.sync()
    if unit.pos == 0:
        out[0 if flaw == "cubes" else cube.pos] = tile[1]
    elif flaw == "others":
        out[cube.pos] = 3


@pytest.mark.parametrize("flaw", ["planes", "lanes", "cubes", "others"])
def test_a_test_of_one_position_does_not_keep_apart_units_that_differ_in_another(flaw):
    assert found(leaders_write[cb.grid(2, 64)], lambda: [*words(2)(), flaw]).kind == "race"


@cb.kernel
def strides_over_a_share(out, ok: Const):
    for k in range(unit.pos, 128 if ok else 129, cube.size):
        out[cube.pos * 128 + k] = k


def test_a_loop_that_reaches_into_the_next_cubes_share():
    assert units(found(strides_over_a_share[cb.grid(2, 64)], words(257))) == [(0, 0), (1, 0)]


@cb.kernel
def tree(out, unsynced: Const, ok: Const):
    tile = cb.shared(cube.size, cb.i32)
    tile[unit.pos] = 1
    for step in 32, 16, 8, 4, 2, 1:
        if ok or step != unsynced:
            cube.sync()
        if unit.pos < step:
            tile[unit.pos] += tile[unit.pos + step]
    if unit.pos == 0:
        out[cube.pos] = tile[0]


@pytest.mark.parametrize("step", [32, 8, 1])
def test_a_tree_that_lacks_one_sync(step):
    assert sorted(units(found(tree[cb.grid(2, 64)], lambda: [*words(2)(), step]))) == [(0, 0), (0, step)]
