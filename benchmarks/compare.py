"""Run every benchmark that this machine can, and then list the rows in which cubelet is behind a peer or its target.

Each prints its own tables, as it does when it is run by itself. The exit status is 1 if any result was wrong.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from common import Table, wanted

import cubelet as cb

ON_A_GPU = ["gpu_kernels.py", "gpu_latency.py", "library.py --all-peers", "matmul_guide.py", "gpt2.py"]
ON_THE_CPU = ["cpu_kernels.py", "library.py --device cpu", "gpt2.py --device cpu"]
ON_EITHER = ["vector_kernels.py", "replay.py", "interfaces.py", "jax_calls.py", "fluid.py", "kmeans.py", "sweep.py"]
NOT_A_RIVAL = re.compile("cubelet|floor|copy|scaling|/", re.IGNORECASE)
LEVEL = 1.02  # times within this factor of each other count as level

Rows = list[list[str]]


def tables(text: str) -> Iterator[Rows]:
    """Each has a column for each tool. One with a row for each is turned."""
    for table in re.findall(r"(?m)(?:^[|!].*\n)+", text):
        rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines() if line[0] == "|"]
        if len(rows) > 2:
            del rows[1]
            yield rows if "cubelet" in rows[0] else [list(column) for column in zip(*rows, strict=True)]


def losses(table: Rows) -> Iterator[tuple[str, float, str, float]]:
    """The job, cubelet's time, and the quickest peer or the target, with its time."""
    (title, *tools), *rows = table
    for job, *cells in rows:
        pairs = zip(tools, cells, strict=True)
        times = {tool: float(cell.replace(",", "")) for tool, cell in pairs if re.fullmatch(r"[\d,.]+", cell)}
        ours = next((time for tool, time in times.items() if tool.startswith("cubelet")), 0)
        best, rival = min(((t, tool) for tool, t in times.items() if not NOT_A_RIVAL.search(tool)), default=(ours, ""))
        if ours > LEVEL * best:
            yield f"{title}: {job}", ours, rival, best


def report(texts: Iterable[str]) -> None:
    found = [loss for text in texts for table in tables(text) for loss in losses(table)]
    table = Table("Rows that lose", "cubelet", "to", "which has", "times as long")
    for job, ours, rival, best in sorted(found, key=lambda loss: loss[3] / loss[1]):
        table.row(job, ours, rival, best, ours / best if best else None)


def run(script: str, *options: str) -> tuple[str, bool]:
    """What it printed, which is also shown as it comes, and whether it failed."""
    command, text = [sys.executable, "-X", "utf8", str(Path(__file__).with_name(script)), *options], ""
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as process:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            text += line
    return text, bool(process.returncode)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filters", nargs="*", help="run only the benchmarks whose command contains one of these")
    parser.add_argument("--no-cpu", action="store_true", help="leave out those that are only for the CPU")
    options, texts, status = parser.parse_args(), list[str](), 0
    for command in [*ON_A_GPU * ("cuda" in cb.devices()), *ON_THE_CPU * (not options.no_cpu), *ON_EITHER]:
        if wanted(command, options.filters):
            print(f"\n## {command}", flush=True)
            text, has_failed = run(*command.split())
            texts, status = [*texts, text], status | has_failed
    report(texts)
    return status


if __name__ == "__main__":
    sys.exit(main())
