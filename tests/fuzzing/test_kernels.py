"""A quick batch of the fuzzer's kernels on each device. `python -m fuzzing` is the long run."""

import ast
from pathlib import Path

import pytest
from fuzzing.comparing import chip_of, compare
from fuzzing.generator import generate
from harness import KINDS


@pytest.mark.parametrize("number", range(100))
def test_agrees_with_the_evaluator(run, number, request):
    seed = 100 * list(KINDS).index(request.node.callspec.params["device"]) + number  # each gets other kernels
    case, outcomes = generate(seed, chip_of(run))
    for optimise in (True, False)[: 1 + (number % 10 == 0)]:
        mismatch = compare(case, outcomes, run, optimise)
        assert not mismatch, "\n".join([f"seed {seed}, {optimise=}", str(case), *mismatch])


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
@pytest.mark.parametrize("seed", [2353, 87011])
def test_a_scan_that_widens_does_not_abort_llvm(seed, run):
    case, outcomes = generate(seed, chip_of(run))
    assert "_prod(" in str(case), "the generator has changed: find such a kernel again"
    assert not compare(case, outcomes, run, True)


def test_the_evaluator_shares_no_code_with_the_compiler():
    here = Path(__file__).parent
    nodes = [
        node
        for path in (here / "cases.py", *here.glob("reference/*.py"))
        for node in ast.walk(ast.parse(path.read_text()))
    ]
    modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    modules |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert "numpy" in modules
    assert not any(name.startswith(("cubelet", "harness", "comparing")) for name in modules)
