"""Kernels and `cb.ops` inside JAX's transformations, on each of its platforms that is here."""

import dataclasses
import os
import pickle
from typing import NamedTuple

import numpy as np
import pytest
from harness import need, python
from numpy.testing import assert_allclose, assert_array_equal

import cubelet as cb
from cubelet import Const, Tensor, cube, unit

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # other tests share the GPU
jax = pytest.importorskip("jax")
jnp = jax.numpy


@pytest.fixture(params=["cpu", "cuda"])
def platform(request):
    need(request.param)
    try:
        device = jax.devices(request.param)[0]
    except RuntimeError:
        pytest.skip(f"this JAX has no {request.param} back end")
    with jax.default_device(device):
        yield request.param


@pytest.fixture(params=["eager", "jit"])
def mode(request, platform):
    return jax.jit if request.param == "jit" else lambda function: function


@cb.kernel
def scale(x, factor, out):
    i = cb.index()
    out[i] = factor * x[i]


@cb.kernel
def scale_backward(x, factor, grad_out, grad_x, grad_factor):
    i = cb.index()
    grad_x[i] = factor * grad_out[i]
    cb.atomic.add(grad_factor, (), x[i] * grad_out[i])


@cb.kernel
def count(keys, counts):
    cb.atomic.add(counts, keys[cb.index()], 1)


scale_op, count_op = cb.jax_op(scale, backward=scale_backward), cb.jax_op(count)


def scaled(x, factor):
    return scale_op[cb.over(len(x))](x, factor, jax.typeof(x))


def counted(keys, counts):
    return count_op[cb.over(len(keys))](keys, counts)


@pytest.mark.parametrize("n", [0, 1, 1000, 3_000_001])  # the last has a parameter that follows from an address
def test_a_new_array(mode, n):
    x = np.arange(n, dtype=np.float32)
    result = mode(lambda x: scaled(x + 1, 2.0) - 1)(jnp.asarray(x))
    assert_array_equal(result, 2 * x + 1)


def test_the_program_is_one_native_call_that_needs_no_python(platform, monkeypatch):
    function, x = jax.jit(scaled), jnp.ones(8)
    text = function.lower(x, 2.0).as_text()
    assert text.count("stablehlo.") == 1 and "custom_call @cubelet_scale_" in text
    function(x, 2.0)
    escapes = []
    for handler in cb.frameworks.jax.primitive._handlers.values():
        monkeypatch.setattr(handler.kept[-1], "escapes", [lambda *args: escapes.append(args)] * 99)
    assert function(x, 3.0)[0] == 3 and not escapes


def test_an_array_that_is_written_keeps_its_value(mode):
    host = np.ones(16, np.int32)
    keys, counts = jnp.array([1, 1, 3]), jnp.asarray(host)
    first, second = mode(lambda keys, counts: (counted(keys, counts), counted(keys, counts)))(keys, counts)
    for result in first, second, mode(counted)(keys, host):
        assert_array_equal(result[:4], [1, 3, 1, 2])
    assert (counts == 1).all() and (host == 1).all()


def test_a_donated_array_is_updated_in_place(platform):
    counts = jnp.zeros(1000, jnp.int32) + 1
    before = counts.unsafe_buffer_pointer()
    result = jax.jit(counted, donate_argnums=1)(jnp.array([0]), counts)
    assert result.unsafe_buffer_pointer() == before and result[0] == 2


def test_an_array_that_is_passed_twice_is_read_as_it_was(mode):
    @cb.kernel
    def reverse(x, out):
        i = cb.index()
        out[i] = x[len(x) - 1 - i]

    op = cb.jax_op(reverse)[cb.over(5000)]
    assert_array_equal(mode(lambda x: op(y := x + 1, y))(jnp.arange(5000)), np.arange(5000, 0, -1))


class Pair(NamedTuple):
    low: Tensor
    high: Tensor


@dataclasses.dataclass(frozen=True)
class Rule:
    bias: float
    table: Const[np.ndarray]


def test_containers_keywords_and_constants(mode):
    @cb.kernel
    def split(x, rule, halves, total: Tensor, *, change: Const = abs, flip=False):
        i = cb.index()
        value = change(x[i]) + rule.bias + rule.table[i]
        halves.low[i], halves.high[i] = (-value if flip else value), 2 * value
        cb.atomic.add(total, (), x[i])

    table = np.array([10, 20], np.float32)
    table.flags.writeable = False
    op, half = cb.jax_op(split)[cb.over(2)], jax.ShapeDtypeStruct([2], jnp.bfloat16)

    def run(x, bias):
        return op(x, Rule(bias, table), Pair(half, jax.typeof(x)), jnp.float32(100), flip=True, change=lambda v: v * v)

    low, high, total = mode(run)(jnp.array([1.0, -2.0]), 1.0)
    assert (low.dtype, low.tolist(), high.tolist(), total) == (jnp.bfloat16, [-12, -25], [24, 50], 99)


def test_a_traced_scalar_means_what_the_number_does(platform):
    @cb.kernel
    def mix(x, k, factor, flag, out):
        i = cb.index()
        out[i] = (x[i] + (k << 33 >> 33)) * factor if flag else 0

    x, expected = np.array([2**24 + 1, 3], np.int32), np.empty(2, np.int32)
    mix[cb.over(2)](x, 2, 1.0, True, expected)  # in `f64`, since the arrays hold integers
    run = lambda *args: cb.jax_op(mix)[cb.over(2)](*args, jax.typeof(x))  # noqa: E731
    assert run(x, 2, 1.0, True).tolist() == jax.jit(run)(x, 2, 1.0, True).tolist() == expected.tolist()
    assert expected[0] == 2**24 + 3


def test_numpys_scalars_keep_their_types(mode):
    third = np.array(1 / 3, jnp.bfloat16)[()]
    assert mode(lambda x: scaled(scaled(x, third), np.int8(-3)))(jnp.ones(1)) == -3 * float(third)


def test_eager_numbers_are_exact_and_compile_nothing(platform):
    @cb.kernel
    def hash(seed, out):
        out[0] = seed >> 32

    op, out = cb.jax_op(hash)[cb.over(1)], jax.ShapeDtypeStruct([1], jnp.int32)
    op(0, out)
    before = len(cb.frameworks.jax.primitive._handlers)
    assert [op(k << 32, out)[0] for k in (1, 2, -3)] == [1, 2, -3]
    assert len(cb.frameworks.jax.primitive._handlers) == before


def test_a_grid_with_shared_memory_of_a_size_that_the_host_needs(mode):
    @cb.kernel
    def reverse(x, n, out):
        row = cb.shared(n, x.dtype, at_launch=True)
        row[unit.pos] = x[cube.pos, unit.pos]
        cube.sync()
        out[cube.pos, unit.pos] = row[n - 1 - unit.pos]

    x, op = jnp.arange(3 * 40).reshape(3, 40), cb.jax_op(reverse)
    assert_array_equal(mode(lambda x: op[cb.grid(3, 40)](x, 40, jax.typeof(x)))(x), x[:, ::-1])
    assert_array_equal(mode(lambda x: op[cb.grid(0, 0)](x, 40, x + 1))(x), x + 1)


def test_a_tensor_map_follows_its_buffer(platform):
    @cb.kernel
    def corner(x, out):
        tile, landed = cb.shared((2, 4), cb.f32), cb.barrier(1)
        if unit.pos == 0:
            landed.arrive(expect=tile.size * tile.itemsize)
            cb.tensor_map(x[1]).load(tile, (1, 4), landed)
        landed.wait_parity(0)
        out[unit.y, unit.x] = tile[unit.y, unit.x]

    op = cb.jax_op(corner)[cb.grid(1, (4, 2))]
    function = jax.jit(lambda x: op(x, jax.ShapeDtypeStruct((2, 4), x.dtype)))
    for x in [jnp.arange(64.0).reshape(2, 4, 8) + k for k in range(3)]:
        assert_array_equal(function(x), x[1, 1:3, 4:])


GAIN = 2


def test_a_changed_global_is_seen_by_the_next_trace(platform, monkeypatch):
    @cb.kernel
    def gain(x):
        x[cb.index()] *= GAIN

    op, x = cb.jax_op(gain)[cb.over(1)], jnp.ones(1)
    old = jax.jit(lambda x: op(x))
    assert old(x) == op(x) == 2
    monkeypatch.setitem(globals(), "GAIN", 3)
    assert (old(x), op(x), jax.jit(lambda x: op(x))(x)) == (2, 3, 3)


def test_loops_and_branches(platform):
    def step(x, k):
        return (x := jax.lax.cond(k % 2, lambda: scaled(x, k), lambda: x + 1)), x[0]

    function = jax.jit(lambda x: jax.lax.scan(step, x, jnp.arange(6))[1])
    for start in range(3):
        expected = [a := start + 1, a, a + 1, b := 3 * (a + 1), b + 1, 5 * (b + 1)]
        assert function(jnp.full(100, float(start))).tolist() == expected


def test_a_long_chain_is_right_each_time(platform):
    """A GPU runs this as one of XLA's graphs, which it has to update for each new buffer."""

    @jax.jit
    def chain(x):
        for _ in range(12):
            x = scaled(x, 2.0) - 1
        return x

    assert [each[0] for each in [chain(jnp.full(5000, 1.0 + k)) for k in range(8)]] == [1 + 4096 * k for k in range(8)]


def test_vmap(mode):
    x, factors = jnp.arange(24.0).reshape(4, 3, 2), jnp.arange(3.0)
    inner = jax.vmap(scaled, (1, 0))
    assert_array_equal(mode(jax.vmap(inner, (2, None)))(x, factors), x.T * factors[:, None])
    counts = mode(jax.vmap(counted, (0, None)))(jnp.array([[0, 0], [0, 1]]), jnp.ones(2, jnp.int32))
    assert counts.tolist() == [[3, 1], [2, 2]]
    assert "while" not in jax.jit(jax.vmap(inner, (2, None))).lower(x, factors).as_text()


def test_vmap_of_a_grid_and_of_the_library(mode):
    @cb.kernel
    def add_position(x):
        x[unit.pos] += unit.pos + cube.count

    x = jnp.arange(12).reshape(4, 3)
    assert_array_equal(mode(jax.vmap(cb.jax_op(add_position)[cb.grid(1, 4)], 1, 1))(x), x + jnp.arange(1, 5)[:, None])
    assert_array_equal(mode(jax.vmap(cb.ops.cumsum))(x), x.cumsum(1))


def test_gradients_agree_with_jaxs_own(mode):
    def gradients(scaled):
        def loss(x, factor):
            x, _ = jax.lax.scan(lambda x, _: (jnp.sin(scaled(x, factor)), None), x, length=2)
            return jax.checkpoint(scaled)(x, 3.0).sum()

        return mode(jax.vmap(jax.grad(loss, (0, 1)), (0, None)))(jnp.linspace(0, 1, 12).reshape(3, 4), 0.7)

    for ours, theirs in zip(gradients(scaled), gradients(jnp.multiply), strict=True):
        assert_allclose(ours, theirs, rtol=1e-5)


def test_a_missing_gradient_is_refused():
    @cb.kernel
    def partial(factor, grad_out, grad_x):
        grad_x[cb.index()] = factor * grad_out[cb.index()]

    def loss(op, x, factor):
        return op[cb.over(2)](x, factor, jax.typeof(x)).sum()

    x = jnp.ones(2)
    with pytest.raises(TypeError, match=r"scale has no gradient: give `cb\.jax_op` a `backward`"):
        jax.grad(loss, 1)(cb.jax_op(scale), x, 2.0)
    with pytest.raises(TypeError, match=r"cb\.ops\.softmax has no gradient"):
        jax.grad(lambda x: cb.ops.softmax(x)[0])(x)
    op = cb.jax_op(scale, backward=partial)
    with pytest.raises(TypeError, match="does not write `grad_factor`"):
        jax.grad(loss, 2)(op, x, 2.0)
    assert jax.grad(loss, 1)(op, x, 2.0).tolist() == [2, 2]
    assert jax.grad(lambda x: x[cb.ops.argmax(x)])(jnp.arange(2.0)).tolist() == [0, 1]
    with pytest.raises(TypeError, match="scale_backward has no gradient: for a second derivative"):
        jax.grad(jax.grad(lambda factor: loss(scale_op, x, factor) ** 2))(2.0)
    with pytest.raises(TypeError, match="has a parameter `keys`"):
        cb.jax_op(scale, backward=count)


def test_a_fault_is_an_exception_and_the_device_stays_usable(platform):
    function, counts = jax.jit(counted), jnp.zeros(4, jnp.int32)
    for _ in range(2):
        with pytest.raises(Exception, match=r"(?s)IndexError.*test_jax\.py") as caught:
            function(jnp.array([0, 7]), counts).block_until_ready()
            function(jnp.array([0, 1]), counts).block_until_ready()  # by which time a GPU has reported it
        assert "7" in str(caught.value)
        assert function(jnp.array([0, 1]), counts).tolist() == [1, 1, 0, 0]


def test_print(platform, capsys):
    @cb.kernel
    def show(x):
        x[0] += 1
        print("now", x[0])

    jax.jit(cb.jax_op(show)[cb.over(1)])(jnp.array([4])).block_until_ready()
    assert capsys.readouterr().out == "now 5\n"


@cb.kernel
def repeat(x, times: Const[int]):
    x[0] *= times


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: scale[cb.over(2)](x, 2.0, x), TypeError, r"`x`.*cb\.jax_op"),
        (lambda x: scale_op(x, 2.0, x), TypeError, "needs a launch"),
        (lambda x: scale_op[2](x, 2.0, x), TypeError, r"cb\.over"),
        (lambda x: scale_op[cb.over(2)](x, x), TypeError, "missing a required argument: 'out'"),
        (lambda x: scale_op[cb.over(2)](jax.typeof(x), 2.0, x), ValueError, "`x` is only a shape"),
        (lambda x: scale_op[cb.over(2)](x, x, x), cb.CompileError, r"test_jax\.py"),
        (lambda x: scale_op[cb.over(2)](x * 1j, 2.0, x), TypeError, "`x`.*complex64"),
        (lambda x: scale_op[cb.over(2)](x.astype(jnp.float4_e2m1fn), 2.0, x), TypeError, r"cb\.packed"),
        (lambda x: scale_op[cb.over(2)](jax.random.key(0), 2.0, x), TypeError, "key_data"),
        (lambda x: scale_op[cb.over(2)](cb.zeros(2), 2.0, x), TypeError, "from_dlpack"),
        (lambda x: cb.jax_op(repeat)[cb.over(1)](x, x[0]), TypeError, "`times`.*static_argnames"),
        (lambda x: cb.jax_op(cb.kernel(lambda x: None))[cb.over(1)](x), ValueError, "writes no array"),
        (lambda x: cb.jax_op(len), TypeError, r"cb\.kernel"),
        (lambda x: cb.ops.softmax(x, out=x), TypeError, "leave out `out`"),
        (lambda x: cb.ops.nonzero(x), TypeError, "outside `jit`"),
    ],
)
def test_mistakes_are_refused_while_tracing(call, error, text):
    with pytest.raises(error, match=text):
        jax.eval_shape(call, jnp.ones(2))


OPERATIONS = {
    "sum": lambda ops, x: ops.sum(x),
    "argmax": lambda ops, x: ops.argmax(x, axis=1),
    "cumsum": lambda ops, x: ops.cumsum(x.reshape(-1)),
    "sort": lambda ops, x: ops.sort(x.reshape(-1)),
    "transpose": lambda ops, x: ops.transpose(x),
    "take": lambda ops, x: ops.take(x, np.array([3, 1]), axis=0),
    "matmul": lambda ops, x: ops.matmul(x.astype(jnp.float16), x.T.astype(jnp.float16)),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_the_library_takes_tracers(platform, name):
    function = jax.jit(lambda x: OPERATIONS[name](cb.ops, x))
    for seed in range(2):
        x = jnp.asarray(np.random.default_rng(seed).integers(-3, 4, (256, 128)), jnp.float32)
        found, expected = function(x), OPERATIONS[name](jnp, x)
        assert found.dtype == expected.dtype
        assert_array_equal(found, expected)


def test_an_operation_pickles():
    op = pickle.loads(pickle.dumps(scale_op))
    assert jax.grad(lambda x: op[cb.over(1)](x, 2.0, jax.typeof(x))[0])(jnp.ones(1)) == 2


def test_a_kernel_from_an_exported_file(mode, platform, tmp_path):
    x = np.ones(3, np.float32)
    cb.export(path := tmp_path / "scale.cubelet", [(scale[cb.over(3)], x, 2.0, x.copy())], [platform])
    op = cb.jax_op(cb.load(path).scale)[cb.over(3)]
    assert mode(lambda x: op(x, 3.0, x))(x).tolist() == [3] * 3
    assert mode(jax.vmap(lambda x: op(x, 3.0, x)))(jnp.stack([x, -x])).tolist() == [[3] * 3, [-3] * 3]


PROGRAM = """
import jax, jax.numpy as jnp, cubelet as cb

@cb.kernel
def running(x, step, out):
    out[cb.index()] = step * sum(x[k] for k in range(cb.index() + 1))

@cb.kernel
def back(x, grad_out, grad_step):
    cb.atomic.add(grad_step, (), grad_out[cb.index()] * sum(x[k] for k in range(cb.index() + 1)))

op = cb.jax_op(running, backward=back)
def function(x, step=1.0):
    return op[cb.over(len(x))](x, step, jax.ShapeDtypeStruct(x.shape, x.dtype))
"""


def test_several_devices():
    sharded = """
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
for kind in AxisType.Auto, AxisType.Explicit:
    with jax.set_mesh(mesh := jax.make_mesh((4,), ("d",), (kind,))):
        x = jax.device_put(jnp.ones(8), NamedSharding(mesh, P("d")))
        each = jax.shard_map(function, in_specs=(P("d"), P()), out_specs=P("d"))
        for whole in function, jax.jit(function):
            assert whole(x).tolist() == list(range(1, 9))
        assert jax.jit(each)(x, 1.0).tolist() == each(x, 1.0).tolist() == [1, 2] * 4
        assert jax.jit(jax.grad(lambda step: each(x, step).sum()))(1.0) == 12
assert function(jax.device_put(jnp.ones(2), last := jax.devices()[3])).device == last
"""
    result = python(PROGRAM + sharded, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="4")
    assert not result.returncode, result.stderr


def test_the_persistent_cache_serves_another_process_and_never_a_changed_kernel(platform, tmp_path):
    cached = """
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
print(jax.jit(function)(__import__("numpy").ones(2, "f")), any(hits))
"""
    options = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    programs = PROGRAM, PROGRAM, PROGRAM.replace("step * sum", "-step * sum")
    results = [python(program + cached, JAX_PLATFORMS=platform, **options) for program in programs]
    shown = [each.stdout.strip() or each.stderr for each in results]
    assert shown == ["[1. 2.] False", "[1. 2.] True", "[-1. -2.] False"]


def test_a_repeated_call_outside_jit_notices_every_change(platform, monkeypatch):
    bias = [0]

    @cb.kernel
    def affine(x, factor, power: Const[int], out):
        out[cb.index()] = factor * x[cb.index()] ** power + bias[0]

    launch, x = cb.jax_op(affine)[cb.over(2)], jnp.array([1.0, 3.0])
    kind, halves = jax.typeof(x), jax.ShapeDtypeStruct((2,), jnp.float16)
    launch(x, 1.0, 1, kind)
    with monkeypatch.context() as patch:
        patch.setattr(affine, "bind", None)
        assert_array_equal(launch(x + 1, 0.5, 1, kind), [1, 2])
    for args, expected in [
        ((x, 1.0, 2, kind), [1, 9]),
        ((x, 2, 1, kind), [2, 6]),
        ((x, jnp.float32(3), 1, kind), [3, 9]),
        ((x.astype(jnp.int32), 1.0, 1, kind), [1, 3]),
        ((np.array([5, 6], "f4"), 1.0, 1, kind), [5, 6]),
        ((x, 1.0, 1, halves), [1, 3]),
        ((x, 1.0, 1, jnp.full(3, 7.0)), [1, 3, 7]),
    ] * 2:
        assert_array_equal(result := launch(*args), expected)
        assert result.dtype == args[-1].dtype
    bias[0] = 10
    assert_array_equal(launch(x, 1.0, 1, kind), [11, 13])


def test_xla_takes_over_a_frequent_operation_only_where_nobody_could_tell(platform, monkeypatch):
    from cubelet.frameworks.jax import library
    from cubelet.ops.host import operation

    monkeypatch.setattr(library, "CALLS_FOR_XLA", 2)
    x, scale = jnp.arange(6, dtype=jnp.int32).reshape(2, 3), [2]
    calls = [
        (lambda x: cb.ops.sum(x, axis=0), True),
        (lambda x: cb.ops.sum(x, axis=1), True),
        (lambda x: cb.ops.map(lambda v: (v * scale[0], v + 0.5), x)[1], True),
        (lambda x: cb.ops.map(max, x, 2), False),  # which would be compiled for each number
        (lambda x: cb.ops.map(lambda v: 60 // (v + 1), x), False),  # which may have a fault
        (lambda x: cb.ops.nonzero(x)[0], False),
    ]
    usual, by_dlpack = operation._in_kind, []
    monkeypatch.setattr(operation, "_in_kind", lambda *args: by_dlpack.append(1) or usual(*args))
    for call, is_taken_over in calls:
        expected, _ = call(x + 1), call(x)
        by_dlpack.clear()
        assert_array_equal(result := call(x + 1), expected)
        assert (result.dtype, not by_dlpack) == (expected.dtype, is_taken_over)
    assert jax.jit(lambda y: y + int(cb.ops.sum(x, axis=1).tolist()[0]))(1) == 4
    with cb.profile() as profile:
        cb.ops.sum(x, axis=0)
    assert profile.kernels
    with pytest.raises(ZeroDivisionError):
        calls[4][0](x - 1)
        cb.sync()

    def scaled(v):
        return v * scale[0]

    for scale[0] in 2, 2, 2, 3, 3, 3:
        assert_array_equal(cb.ops.map(scaled, x), scale[0] * x)
