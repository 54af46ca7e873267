"""Every chip's matrix instructions, compiled by hiprtc and run with the lane layouts that AMD documents."""

import ml_dtypes
import numpy as np
import pytest
from harness import PRESENT, Runner, need
from standins.hip.disassembly import mnemonics

import cubelet as cb
from cubelet.targets import matrices

NAMES = [name for name in PRESENT if name.startswith("hip")] or ["hip"]


def multiply(instructions, a, b, c):
    for k, mma in enumerate(instructions):
        mma(mma.a.load(a[k]), mma.b.load(b[k]), mma.c.load(c[k])).store(c[k])


def matrix_mnemonics(variant):
    return [each for each in mnemonics(variant) if each.startswith(("v_mfma", "v_wmma"))]


def check_all(device):
    """Bytes take their whole range, so that their signedness matters. With `fast_math`, each is one instruction."""
    run, rng = Runner(device), np.random.default_rng(0)
    if not (found := run.target.matrices):
        pytest.skip(f"{run.target} has no matrix instructions")

    def numbers(type):
        return rng.integers(*((type.min, type.max + 1) if type in (cb.i8, cb.u8) else (-7, 8)), (32, 32))

    a, b, c = (np.array([numbers(getattr(mma, side).dtype) for mma in found], np.float32) for side in "abc")
    expected = c.copy()
    for k, (m, n, depth) in enumerate(mma.shape for mma in found):
        expected[k, :m, :n] += a[k, :m, :depth] @ b[k, :depth, :n]
    launch = cb.kernel(multiply, fast_math=True)[cb.grid(1, run.lanes)]
    run(launch, found, a, b, c)
    assert [mma for mma, x, y in zip(found, c, expected, strict=True) if not np.array_equal(x, y)] == []
    assert len(matrix_mnemonics(launch.compile(str(run.target), found, a, b, c))) == len(found)


@pytest.mark.parametrize("device", NAMES)
def test_every_instruction_multiplies(device):
    need("hip")
    check_all(device)


def test_so_do_those_of_the_relatives(on_a_machine_with):
    program = f"""
    import runpy
    check_all = runpy.run_path({__file__!r})["check_all"]
    print([check_all(device) for device in ("hip", "hip:1", "hip:2")])
    """
    assert on_a_machine_with(["gfx908", "gfx1151", "gfx1200"], program) == "[None, None, None]\n"


def test_so_do_gfx950s_when_compiled_for_gfx942(runtime, monkeypatch):
    """This hiprtc does not know gfx950. gfx942 has the same builtins, and the stand-in gives them gfx950's formats."""
    found = cb.get_target("hip:gfx950").matrices
    monkeypatch.setattr(matrices, "instructions", lambda _: found)
    assert Runner("hip").target.matrices is found
    check_all("hip")


@pytest.mark.parametrize("device", NAMES)
def test_subnormals_are_kept(device):
    need("hip")

    @cb.kernel
    def kernel(a, b, out):
        mma = cb.mma(a.dtype)
        mma(mma.a.tiled(16, 16).load(a), mma.b.tiled(16, 16).load(b)).store(out)

    run = Runner(device)
    for type in (np.float16, ml_dtypes.bfloat16):
        a, b = np.random.default_rng(0).integers(1, 8, (2, 16, 16))
        tiny, out = (a * float(ml_dtypes.finfo(type).smallest_subnormal)), np.zeros((16, 16), np.float32)
        run(kernel[cb.grid(1, run.lanes)], tiny.astype(type), b.astype(type), out)
        assert np.array_equal(out, tiny @ b)


@pytest.mark.parametrize("device", NAMES)
def test_cells_that_several_lanes_hold_are_updated_once(device):
    need("hip")

    @cb.kernel
    def kernel(x):
        mma = cb.mma(cb.f16)
        for layout, part in ((mma.a, x[:16]), (mma.c.collapsed(0), x[16:])):
            (layout.load(part) + 1).store(part)

    run = Runner(device)
    run(kernel[cb.grid(1, run.lanes)], x := np.zeros((17, 16), np.float16))
    assert (x == 1).all()
