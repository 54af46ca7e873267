"""Each chip's own instructions give what the CPU does. The device suite runs each of its tests on only some chips."""

import numpy as np
import pytest
from harness import PRESENT, Runner, need

import cubelet as cb
from cubelet import absolute, plane

NAMES = [name for name in PRESENT if name.startswith("hip")] or ["hip"]


@pytest.fixture(params=NAMES)
def agrees(request):
    """Runs a launch on the chip and on the CPU. The last array must come out with the same bits, but for NaNs'."""
    need("hip")

    def check(launch, *arrays, nan_bits=False):
        expected = arrays[-1].copy()
        launch(*arrays[:-1], expected)
        Runner(request.param)(launch, *arrays)
        with np.errstate(invalid="ignore"):
            compared = nan_bits | (expected == expected) | (arrays[-1] == arrays[-1])
        np.testing.assert_array_equal(*(each[compared].view(np.uint8) for each in (arrays[-1], expected)))

    return check


def every(type):
    return np.arange(1 << type.bits).astype(f"u{type.size}").view(type.dtype)


@cb.kernel
def convert(x, out):
    out[cb.index()] = x[cb.index()]


@pytest.mark.parametrize("type", [cb.f8e4m3, cb.f8e5m2], ids=str)
def test_8_bit_floats(agrees, type):
    with np.errstate(invalid="ignore"):
        halves = every(cb.f16).astype(np.float32)
        x = np.concatenate([halves, np.nextafter(halves, np.inf), np.nextafter(halves, -np.inf), halves * 1e30])[:-1]
    agrees(convert[cb.over(len(x))], x, np.zeros(len(x), type.dtype), nan_bits=True)
    agrees(convert[cb.over(256)], every(type), np.zeros(256, np.float32))


@pytest.mark.parametrize("type", [np.float16, np.float32, np.float64])
def test_nan_wins_in_extremes(agrees, type):
    @cb.kernel
    def extremes(x, y, out):
        i = cb.index()
        out[0, i], out[1, i] = min(x[i], y[i]), max(x[i], y[i])

    values = np.array([np.nan, -np.inf, -2, 6e-8, 0, 1, 3, np.inf], type)
    agrees(extremes[cb.over(63)], np.repeat(values, 8), np.tile(values, 8), np.zeros((2, 64), type))


@pytest.mark.parametrize("scope", ["device", "system"])
@pytest.mark.parametrize("type", [cb.f16, cb.bf16], ids=str)
def test_atomics_on_pairs_of_halves(agrees, type, scope):
    @cb.kernel
    def accumulate(x, out):
        first, second = x[2 * absolute.pos], x[2 * absolute.pos + 1]
        cb.atomic.add(out, 2 * (absolute.pos % 64), first, scope=scope)
        cb.atomic.add(out, 2 * (absolute.pos % 64) + 1, second, scope=scope)

    agrees(accumulate[cb.grid(4, 64)], (np.arange(512) % 13).astype(type.dtype), np.ones(128, type.dtype))


@pytest.mark.parametrize("device", NAMES)
def test_every_exchange_by_xor(device):
    need("hip")
    run = Runner(device)
    masks = tuple(range(1, run.lanes))

    @cb.kernel
    def exchange(x, out):
        for mask in masks:
            out[mask - 1, absolute.pos] = plane.shuffle_xor(x[absolute.pos], mask)

    x, out = np.arange(128, dtype=np.int32), np.zeros((len(masks), 128), np.int32)
    run(exchange[cb.grid(1, 128)], x, out)
    assert (out == x ^ np.array(masks)[:, None]).all()


@pytest.mark.parametrize("device", NAMES)
def test_lanes_leave_a_wait_together_when_its_phase_ends_as_they_look(device):
    need("hip")

    @cb.kernel
    def kernel(out, rounds):
        there, back = cb.barrier(1), cb.barrier(plane.size)
        for k in range(rounds):
            if plane.pos == 0:
                there.wait_parity(k)
                out[plane.lane] += plane.sum(1)
                back.arrive()
            else:
                for _ in range(k % 7):  # so that it arrives at every point of the other plane's round
                    plane.sync()
                if plane.lane == 0:
                    there.arrive()
                back.wait_parity(k)

    run = Runner(device)
    run(kernel[cb.grid(1, 2 * run.lanes)], out := np.zeros(run.lanes, np.int32), 300)
    assert (out == 300 * run.lanes).all()
