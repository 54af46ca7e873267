"""Time each step of docs/matmul.md on a GPU, beside `ops.matmul` and cuBLAS, and check its result."""

import functools
import re
import runpy
import sys
import tempfile
from pathlib import Path

import torch
from common import WRONG, Table
from gpu_kernels import microseconds
from jobs import as_accurate

from cubelet import ops

PAGE = Path(__file__).parent.parent / "docs" / "matmul.md"
STEPS = {"One index for each cell": "naive", "Fragments": "in_fragments", "Tiles in shared memory": "in_tiles"}
STEPS |= {"Hopper's engines": "on_hopper"}
SIDE = 4096


def main() -> int:
    a, b, out = (torch.randn(SIDE, SIDE, dtype=torch.bfloat16, device="cuda") for _ in range(3))
    table = Table("Step", "µs", "TFLOP/s")
    with tempfile.TemporaryDirectory() as folder:
        examples = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
        (program := Path(folder, "guide.py")).write_text("\n".join(examples), encoding="utf-8")
        names = runpy.run_path(str(program))
        calls = {title: functools.partial(names[name], a, b, out) for title, name in STEPS.items()}
        calls["`ops.matmul`"] = functools.partial(ops.matmul, a, b.T, out=out)
        calls["cuBLAS"] = functools.partial(torch.matmul, a, b.T, out=out)
        for title, call in calls.items():
            out.zero_()
            call()
            if as_accurate(torch.matmul)(out, a, b.T):
                table.row(title, time := microseconds(call), 2e-6 * SIDE**3 / time)
            else:
                table.row(title, WRONG, None)
    return table.failed


if __name__ == "__main__":
    sys.exit(main())
