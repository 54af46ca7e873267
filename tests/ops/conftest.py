import copy

import numpy as np
import pytest
from harness import family_of

import cubelet as cb
from cubelet.jit import hooks, variant
from cubelet.ops.host.plan import Plan


@pytest.fixture(autouse=True)
def _check_the_librarys_indices(monkeypatch):
    """With planes of 64, which only stand-ins have here, the library's kernels keep every bounds check."""
    trusted = variant.is_trusted
    monkeypatch.setattr(
        variant, "is_trusted", lambda function, target: trusted(function, target) and target.plane_size < 64
    )


@pytest.fixture
def call(run):
    """`call(operation, *args, **kwargs)` on each device in turn, as if NumPy's arrays lived there. It gives NumPy's."""

    def call(operation, *args, **kwargs):
        results = []

        def remotely(*args, **kwargs):
            results.append(operation(*args, **kwargs))

        if family_of(run.device) == "cpu":
            return operation(*args, **kwargs)
        run(remotely, *args, **kwargs)
        return _on_the_host(results[0])

    call.target, call.device, call.having, call.is_stand_in = run.target, run.device, run.having, run.is_stand_in
    return call


def _on_the_host(result):
    if isinstance(result, tuple):
        return tuple(map(_on_the_host, result))
    assert isinstance(result, cb.Array)
    return np.array(result.numpy())


@pytest.fixture
def as_hopper(monkeypatch):
    """Plans for an H100 with only a few multiprocessors, and runs that plan's kernels on the CPU."""
    start = Plan.__init__

    def for_hopper(plan, *args):
        start(plan, *args)
        plan.on_cpu, plan.target, plan.device = False, cb.get_target("cuda:sm_90a"), copy.copy(plan.device)
        plan.device.multiprocessors = 4

    monkeypatch.setattr(Plan, "__init__", for_hopper)
    for forget in hooks.forgetters:
        forget()
    yield
    for forget in hooks.forgetters:
        forget()
