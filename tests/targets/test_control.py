"""What a kernel can ask of its compiler: address spaces, unrolling, hints, inline code and facts about the target."""

import re

import numpy as np
import pytest
from harness import on_gpus
from numpy.testing import assert_array_equal

import cubelet as cb
from cubelet import Const, cube, plane, target, unit
from cubelet.jit.kernel import Kernel


@cb.kernel
def reverse(x, out, padding):
    tile = cb.shared((2, len(x) + padding), x.dtype, at_launch=True)
    flags, ends = cb.shared((len(x) + 2) // 3, cb.u8, at_launch=True), cb.shared(1, cb.i32)
    for i in range(unit.pos, len(x), cube.size):
        tile[0, i], tile[1, i], flags[i // 3], ends[0] = x[i], 1, 7, tile.shape[1]
    cube.sync()
    for i in range(unit.pos, len(x), cube.size):
        out[cube.pos, i] = tile[0, len(x) - 1 - i] + tile[1, i] + flags[i // 3] + ends[0]


def test_shared_memory_is_sized_at_launch(run, monkeypatch):
    compiles, specialise = [], Kernel.specialise

    def counted(kernel, shape, call, target=None):
        compiles.extend([shape] * (target is None))
        return specialise(kernel, shape, call, target)

    monkeypatch.setattr(Kernel, "specialise", counted)
    kernel, most = cb.kernel(reverse.function), min(run.target.max_shared, 100_000) // 9 // 16 * 16
    for n, padding in [(160, 5), (most, 1), *((16 * k, k % 3) for k in range(1, 99, 9)), (most - 16, 0)]:
        x, out = cb.asarray(np.arange(n, dtype=np.int32)).numpy(), np.zeros((2, n), np.int32)
        run(kernel[cb.grid(2, 64)], x, out, padding)
        assert_array_equal(out, [x[::-1] + 8 + n + padding] * 2)
    assert len(compiles) <= 4


def test_a_launch_that_sizes_shared_memory_wrongly_is_refused(run):
    x, out = np.zeros(8, np.int32), np.zeros((1, 8), np.int32)
    run(reverse[cb.grid(1, 4)], x, out, 5000 - 1500)
    with pytest.raises(cb.CompileError, match=f"shared memory, and the limit .* is {run.target.max_shared}"):
        run(reverse[cb.grid(1, 4)], x, out, run.target.max_shared // 8)
    with pytest.raises(cb.CompileError, match="an extent of -1"):
        run(reverse[cb.grid(1, 4)], x, out, -9)
    with pytest.raises(IndexError, match=r"of tile, with shape \(2, 7\)"):
        run(reverse[cb.grid(1, 4)], x, out, -1)


def test_a_cpu_task_allocates_little_more_than_the_launch_needs():
    x = np.zeros(20_000, np.int32)
    source = reverse[cb.grid(2, 64)].compile("cpu", x, np.zeros((2, len(x)), np.int32), 0).source
    assert 2 * x.nbytes <= int(re.search(r"@malloc\(i64 (\d+)", source)[1]) < 8 * x.nbytes


def test_shared_memory_cannot_be_sized_by_data():
    with pytest.raises(cb.CompileError, match="a size that is fixed at launch"):
        cb.kernel(lambda x: cb.shared(x[0], cb.f32, at_launch=True))[cb.grid(1, 1)](np.ones(1, np.int32))


def test_tables(run):
    @cb.kernel
    def body(out):
        i = cb.index()
        squares, rows = cb.table((k * k for k in range(300)), cb.u8), cb.table([(1, 2.3), (3, 1e9)], cb.f8e4m3)
        out[i] = squares[100 * i + 17], rows[i, 1], rows.view(cb.vector(cb.f8e4m3, 2))[i, 0].x, len(squares)

    out = np.zeros((2, 4), np.float32)
    run(body[cb.over(2)], out)
    assert out.tolist() == [[17**2 % 256, 2.25, 1, 300], [117**2 % 256, 448, 3, 300]]


@cb.kernel
def running_sum(x, out):
    x = cb.read_only(x)
    for i in range(1, len(out)):
        out[i] += x[i - 1]


def test_a_read_only_argument_may_still_be_the_output(run):
    x, out = np.ones(40, np.int32), np.ones(40, np.int32)
    run(running_sum[cb.over(1)], x, out)
    run(running_sum[cb.over(1)], x, x)
    assert (out.tolist(), x.tolist()) == ([1] + [2] * 39, list(range(1, 41)))


def test_writing_what_is_read_only_is_refused():
    def body(x):
        cb.read_only(x)[0]
        x[1] = 0

    with pytest.raises(cb.CompileError, match=r"`x` is written here(.*\n)*.*x\[1\] = 0"):
        cb.kernel(body)[cb.over(1)](np.zeros(2))


@pytest.mark.parametrize("by", [1, 3, 4])
def test_unrolling_in_part_keeps_the_meaning(run, by):
    def visit(x, start, stop, step, wrap):
        total, last = 0, -99
        for last in wrap(range(start, stop, step)):
            if last == 5:
                continue
            total = total * 3 + last
            if last == 11:
                break
        for k, v in wrap(enumerate(x[: abs(stop)])):
            total += k * v
        return total, last

    @cb.kernel
    def body(x, cases, out):
        out[cb.index()] = visit(x, *cb.vector(int, 3)(cases[cb.index()]), lambda items: cb.unroll(items, by=by))

    cases = np.array([(a, b, c) for a in (-3, 0, 14) for b in (-6, 0, 1, 7, 8, 9, 20) for c in (-3, -1, 1, 2)])
    x, out = np.arange(9), np.zeros((len(cases), 2), np.int64)
    run(body[cb.over(len(cases))], x, cases, out)
    assert out.tolist() == [list(visit(x.tolist(), *case, iter)) for case in cases.tolist()]


@pytest.mark.parametrize(("n", "by", "loops", "loads"), [(200, None, 0, 200), (4, 1, 1, 1), (200, 8, 1, 8)])
def test_unrolling_makes_the_copies_asked_for(n, by, loops, loads):
    @cb.kernel(checked=False)
    def body(x, n: Const[int]):
        x[0] = sum(x[3 * k] for k in cb.unroll(range(n), by))

    ir = body[cb.grid(1, 1)].compile("cuda:sm_90a", np.zeros(600, np.float32), n).ir
    assert (ir.count("while"), ir.count("load")) == (loops, loads)


def test_a_run_time_loop_cannot_be_unrolled_whole():
    with pytest.raises(cb.CompileError, match="by=4"):
        cb.kernel(lambda x: sum(cb.unroll(x)))[cb.over(1)](np.zeros(2))


def classify(x, out):
    i = cb.index()
    cb.assume(x[i] >= 0)
    match x[i] % 4:
        case 0:
            value = x[i] // 4
        case 1 | 2:
            value = -1
        case _:
            cb.unreachable()
    out[i] = value


@pytest.mark.parametrize("checked", [True, False])
def test_hints_that_are_true_change_nothing(run, checked):
    x = np.int32([8, 1, 6, 12] * 10 + [4])
    run(cb.kernel(checked=checked)(classify)[cb.over(41)], x, out := np.zeros_like(x))
    assert out.tolist() == [2, -1, -1, 3] * 10 + [1]


@pytest.mark.parametrize(("value", "message"), [(3, r"unreachable\(\)` was reached"), (-4, "assume` was given")])
def test_a_false_hint_is_a_fault_by_default(run, value, message):
    with pytest.raises(AssertionError, match=message):
        run(cb.kernel(classify)[cb.over(2)], np.int32([0, value]), np.zeros(2, np.int32))


# The forms differ from the fallback here, to show which one ran.
@cb.inline(
    cuda='unsigned r; asm("add.u32 %0, %1, 100;" : "=r"(r) : "r"(a)); return r * b;',
    hip="if (b) { return (a + 200) * b; }\nreturn 0;  // a comment",
    metal="return (a + 300) * b;",
)
def marked(a, b=2):
    return a * b


@cb.inline(cuda="row[1] = row[0] + v;", hip="row[1] = row[0] + v;", metal="row[1] = row[0] + v;")
def extend(row, v):
    row[1] = row[0] + v


def test_inline_code_or_its_fallback(run):
    @cb.kernel
    def body(x, out):
        i, own = cb.index(), cb.local(2, cb.f32)
        own[0], x[i, 0] = 5, 1
        extend(x[i], v=0.5)
        extend(own, x[i, 1])
        out[i] = marked(cb.u32(i)), marked(cb.u32(1), b=cb.u8(3)), 2 * own[1]

    x, out = np.zeros((9, 2), np.float32), np.zeros((9, 3), np.int32)
    run(body[cb.over(9)], x, out)
    mark = {"cpu": 0, "cuda": 100, "hip": 200, "metal": 300}[run.target.family]
    assert out.tolist() == [[2 * (i + mark), 3 * (1 + mark), 13] for i in range(9)]
    assert marked(4) == 8


@on_gpus
def test_inline_code_is_not_given_a_row_with_gaps(run):
    with pytest.raises(ValueError, match="the last axis of x must be contiguous"):
        run(cb.kernel(lambda x: extend(x, 1.0))[cb.over(1)], np.zeros(4, np.float32)[::2])


@on_gpus
def test_inline_code_that_does_not_compile_is_the_users_error(run):
    @cb.inline(cuda="return nonsense(a);", hip="return nonsense(a);", metal="return nonsense(a);")
    def broken(a):
        return a

    @cb.kernel
    def body(x):
        x[0] = marked(cb.u32(x[0]))
        x[1] = broken(x[0])

    with pytest.raises(cb.CompileError, match=r"inline code of `broken`(.*\n)*.*nonsense(.*\n)*.*x\[1\] = broken"):
        run(body[cb.over(1)], np.zeros(2, np.int32))


def test_a_kernel_reads_its_target(run, capsys):
    @cb.kernel
    def body(x):
        print(target.family, target.arch, target.plane_size, plane.size, target.max_shared, "f64" in target.features)
        x[0] = cb.f64(x[0]) + 1 if "f64" in target.features else target.max_units

    run(body[cb.grid(1, 1)], x := np.zeros(1, np.int32))
    known = cb.get_target(run.device)
    facts = known.family, known.arch, run.lanes, run.lanes, known.max_shared, known.family != "metal"
    assert capsys.readouterr().out.split() == " ".join(map(str, facts)).split()
    assert x[0] == (known.max_units if known.family == "metal" else 1)


def test_what_a_target_lacks_is_named_at_the_users_line():
    @cb.kernel
    def in_f64(x):
        x[0] += 1
        x[1] = cb.f64(x[0]) / 3

    @cb.kernel
    def takes_a_ticket(x):
        x[1] = cb.atomic.add(x, 0, 1)

    for kernel, feature, line in ((in_f64, "f64", r"cb\.f64"), (takes_a_ticket, "atomics64", r"cb\.atomic")):
        with pytest.raises(
            cb.CompileError, match=rf'"{feature}", which the target metal lacks(.*\n)*.*{line}'
        ) as caught:
            kernel[cb.over(1)].compile("metal", np.zeros(2, np.int64))
        assert caught.value.feature == feature
        assert kernel[cb.over(1)].compile("hip:gfx90a", np.zeros(2, np.int64)).source


def test_a_prefetch_changes_no_result(run):
    @cb.kernel
    def double(x, out):
        i = cb.index()
        cb.prefetch(x[i + 64 :])  # which is empty near the end
        out[i] = 2 * x[i]

    x, out = np.arange(100, dtype=np.float32), np.zeros(100, np.float32)
    run(double[cb.over(100)], x, out)
    assert_array_equal(out, 2 * x)
    assert "prefetch" in double[cb.over(100)].compile("cuda:sm_90a", x, out).source
