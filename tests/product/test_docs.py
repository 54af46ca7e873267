"""The README and the manual: their examples run, what they name exists, and the manual builds."""

import doctest
import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from harness import KINDS

import cubelet as cb
from cubelet.frontend import context, loops
from cubelet.jit import arguments, shapes
from cubelet.lower.limits import MAX_PARAMETERS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
FRAMEWORK = re.compile(r"^import (torch|jax|dask|cupy)\b", re.MULTILINE)


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def read(page):
    return page.read_text(encoding="utf-8")


def needs_cuda(code):
    return "cupy" in FRAMEWORK.findall(code)


def kinds_for(page):
    """Every kind of device if the page's examples choose one, and otherwise the CPU, with CUDA if one needs it."""
    code = "".join(code for code, _ in EXAMPLE.findall(read(page)))
    return KINDS if "cb.devices()" in code else ["cpu"] * bool(code) + ["cuda"] * needs_cuda(code)


@pytest.mark.parametrize(
    ("page", "device"),
    [pytest.param(page, kind, id=f"{kind}-{page.name}") for page in PAGES for kind in kinds_for(page)],
    indirect=["device"],
)
@pytest.mark.usefixtures("also_compiled_for_a_gpu")
def test_examples_run_and_print_what_is_shown(page, device, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(cb, "devices", lambda: list(dict.fromkeys(["cpu", device])))
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # other tests share the GPU
    scope = {"__name__": "example"}
    for number, (code, shown) in enumerate(EXAMPLE.findall(read(page))):
        if needs_cuda(code) and device != "cuda":
            continue
        for framework in FRAMEWORK.findall(code):
            pytest.importorskip(framework)
        file = tmp_path / f"example{number}.py"
        file.write_text(code, encoding="utf-8")
        exec(compile(code, file, "exec"), scope)
        printed = capsys.readouterr().out
        assert not shown or doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), printed


def anchors(page):
    headings = re.findall(r"^#+ (.*)", read(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each(PAGES)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\(([^):\s]+)\)", re.sub(r"```.*?```|`.*?`", "", read(page), flags=re.DOTALL)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_manual_builds_and_needs_no_network(tmp_path):
    pytest.importorskip("mkdocs")
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for page in (ROOT / "docs").glob("*.md"):
        built = re.sub(r"(?s)<pre.*?</pre>", "", read(tmp_path / f"{page.stem}.html"))
        assert not re.search(r'<(script|link|img)\b[^>]*"(https?:)?//', built), f"{page.name} loads a remote file"
        assert not re.search(r"(?m)^(<p>)?\||<code>[^<]*\\\|", built), f"a table in {page.name} is misread"


def test_the_chart_is_that_of_the_tables():
    script = runpy.run_path(str(ROOT / "scripts" / "chart.py"))
    assert script["chart"](read(script["PAGE"])) == read(script["CHART"]), "run scripts/chart.py"


def test_the_chart_compares_each_job_with_its_quickest_peer():
    page = """## Sums

| Job, µs | cubelet | torch | CuPy | Floor | cubelet, all cores |
|---|--:|--:|--:|--:|--:|
| `won` | 500 | 2,000 | 1,000 | 1 | 1 |
| lost / level | 4 / 3 | | 2 / 3 | 1 | 1 |
| alone | 4 | | | 1 | 1 |
"""
    panels = runpy.run_path(str(ROOT / "scripts" / "chart.py"))["panels"]
    assert list(panels(page)) == [("Sums", ["torch", "CuPy"], [("won", [2]), ("lost / level", [0.5, 1])])]


def test_the_files_that_the_architecture_names_exist():
    for name in re.findall(r"`([\w/]+\.py)`", read(ROOT / "docs" / "architecture.md")):
        assert (ROOT / name).exists() or any((ROOT / "src").rglob(name)), name


def test_every_public_name_is_in_the_manual():
    quoted = " ".join(re.findall(r"`([^`\n]+)`", " ".join(map(read, PAGES))))
    groups = (cb.plane, cb.cube, cb.unit, cb.atomic)
    names = {*cb.__all__, *(name for group in groups for name in vars(type(group)) if not name.startswith("_"))}
    assert not names - set(re.findall(r"\w+", quoted))


def test_the_librarys_signatures_take_their_arguments_in_the_places_shown():
    rows = " ".join(re.findall(r"(?m)^\| (`.*?) \|", read(ROOT / "docs" / "library.md")))
    shown = [(name, text) for name, text in re.findall(r"`(\w+)\(([^`.]*)\)`", rows) if hasattr(cb.ops, name)]
    assert len(shown) > 20
    for name, text in shown:
        by_place = re.findall(r"(?:^|, )(\w+)", text.partition("*")[0])
        parameters = inspect.signature(getattr(cb.ops, name)).parameters.values()
        assert by_place == [each.name for each in parameters if each.kind < each.VAR_POSITIONAL][: len(by_place)], name


def test_every_environment_variable_is_in_the_manual():
    source = "".join(map(read, (ROOT / "src").rglob("*.py")))
    listed = re.findall(r"^\| `(CUBELET_\w+)`", read(ROOT / "docs" / "launches.md"), re.MULTILINE)
    assert set(re.findall(r'"(CUBELET_\w+)"', source)) == set(listed)


def test_the_manual_states_the_limits_that_the_compiler_has():
    limits = {
        "Axes of": shapes.MAX_AXES,
        "Depth of tuples": arguments.MAX_NESTING,
        "Addresses, extents": MAX_PARAMETERS,
        "Depth of inlined calls": context.MAX_CALL_DEPTH,
        "Iterations of a loop": loops.MAX_UNROLL,
        "Operations in a kernel": context.MAX_OPERATIONS,
        "Steps while compiling": context.MAX_STEPS,
    }
    for row, limit in limits.items():
        assert re.search(rf"^\| {row}.* \| {limit:,} \|$", read(ROOT / "docs" / "launches.md"), re.MULTILINE), row
