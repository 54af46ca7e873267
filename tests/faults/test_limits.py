"""A kernel that passes a limit is refused before it takes much time or memory."""

import sys
from pathlib import Path

import pytest
from harness import OFFLINE_TARGET, python

from cubelet.frontend.text import MAX_TEXT
from cubelet.lower.limits import MAX_EXPANDED

BODIES = {
    "too many to unroll": "for k in cb.unroll(range(10**9)): v += x[k]",
    "200000 operations": "for a in cb.unroll(range(999)):\n  for b in cb.unroll(range(999)): v = v * v + x[a + b]",
    "500000 steps": "t = [v] * 5000\n for k in cb.unroll(range(5000)): t[int(x[k])] = v + k",
    "limit of 200 deep": "f = lambda u: u if u < 2 else f(u - 1) + f(u - 2)\n v = f(v)",
    "bytes of local memory": "t = cb.local((2**40, 2**40), cb.f32)\n t[0, int(v)] = v\n v = t[0, 0]",
    "limit of 262144 characters": "s = f'{v}'\n for k in cb.unroll(range(60)): s = f'{s}{s}'\n print(s)",
    "limit of 300000 operations": "for k in cb.unroll(range(20000)): v = math.gamma(v)",
    "written out": "for k in cb.unroll(range(8000)): v = math.gamma(v)",
}
PROGRAM = """
    import resource, runpy
    import numpy as np
    import cubelet as cb

    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    for path, target in {cases!r}:
        try:
            runpy.run_path(path)["k"][cb.over(99)].compile(target, np.zeros(99, np.float32))
        except cb.CompileError as error:
            print(error.cause, path in str(error))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps a process's memory")
def test_each_limit_is_met_within_a_gigabyte(tmp_path):
    cases = []
    for k, (limit, body) in enumerate(BODIES.items()):
        path = tmp_path / f"limit{k}.py"
        path.write_text(f"import math, cubelet as cb\n@cb.kernel\ndef k(x):\n v = x[cb.index()]\n {body}\n x[0] = v")
        cases.append((str(path), OFFLINE_TARGET if "local" in limit or "written" in limit else "cpu"))
    result = python(PROGRAM.format(cases=cases), OPENBLAS_NUM_THREADS="1")
    assert not result.stderr
    for limit, line in zip(BODIES, result.stdout.splitlines(), strict=True):
        assert limit in line and line.endswith("True")


def test_the_manual_states_them():
    page = (Path(__file__).parents[2] / "docs" / "launches.md").read_text("utf-8")
    assert f"on a GPU | {MAX_EXPANDED:,} |" in page and f"raised | {MAX_TEXT:,} |" in page
