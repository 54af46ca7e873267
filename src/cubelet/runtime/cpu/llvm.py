"""Compiles LLVM IR for any CPU, and links it for this one."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import itertools
import os
import re
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ...ir.ops import ROWS
from ...targets import Target, cpu
from .. import cache
from ..forks import in_llvm

SYSTEM = {"darwin": "macos", "win32": "windows"}.get(sys.platform, "linux")
_MATHS = [code for code, row in ROWS.items() if row.python] + "ceil floor fma fmax fmin rint trunc".split()
C_FUNCTIONS = "malloc free memcmp memcpy memmove memset".split() + [name + f for name in _MATHS for f in ("", "f")]
_LINKER_SHARE = 32  # libraries to a linker, which frees its records of them only when it is freed itself
_BUILDER_SHARE = 32  # functions to a builder of passes
_LONG_SOURCE, _DEEP_STACK = 1 << 20, 250 << 20  # bytes
_BARE_ARM = "aarch64-unknown-none-elf"  # in place of Windows on Arm, for which LLVM has no large code in ELF
_PROBING = """
!llvm.module.flags = !{!9000, !9001}
!9000 = !{i32 4, !"probe-stack", !"inline-asm"}
!9001 = !{i32 8, !"stack-probe-size", i32 2048}
"""

prebuilt: dict[str, bytes] = {}  # this machine's objects that came in exported files, by the SHA-256 of their source
_libraries, _tidyings = itertools.count(), itertools.count()


class _Machine(NamedTuple):
    """How LLVM is to make code."""

    triple: str
    name: str
    features: str
    relocation: str = "pic"
    code_model: str = "small"


@functools.cache
def _binding() -> Any:
    with in_llvm:
        import llvmlite.binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    return llvm


def named(arch: str) -> Target:
    return cpu.named(arch, SYSTEM)


@functools.cache
def _host() -> tuple[Target, str]:
    """With its features as LLVM takes them. `CUBELET_CPU` names an older CPU to compile for, such as `x86-64-v2`."""
    llvm = _binding()
    with in_llvm:
        triple, chip, features = llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
    found = cpu.target(triple, chip, frozenset(name for name in features if features[name]))
    if not (level := os.environ.get("CUBELET_CPU")):
        return found, features.flatten()
    if level not in (possible := [name for name in cpu.LEVELS if named(name).features <= found.features]):
        raise ValueError(f"CUBELET_CPU is {level!r}, but on this machine it must be one of {', '.join(possible)}")
    return named(level)._replace(triple=triple), ""


def target() -> Target:
    return _host()[0]


def _machine_for(wanted: Target | None, is_loaded: bool = True) -> _Machine:
    host, features = _host()
    triple, name = (wanted or host).triple, (wanted or host).arch
    features = features if (triple, name) == (host.triple, host.arch) else ""
    machine = _Machine(triple, "generic" if name == "armv8" else name, features)
    if "apple" in triple and is_loaded:  # where the older linker has to serve, it leaves far calls out of reach
        return machine._replace(code_model="large")
    if "windows" not in triple or not is_loaded:
        return machine
    # Windows has only LLVM's older linker. That takes ELF, and may put the sections of one object far apart.
    machine = machine._replace(relocation="static", code_model="large")
    if not cpu.is_arm(triple):
        return machine._replace(triple=f"{triple}-elf")
    return machine._replace(triple=_BARE_ARM, features=",".join(filter(None, [features, "+reserve-x18"])))


def _adapted(source: str, machine: _Machine) -> str:
    """Windows needs each page of a frame touched in turn, and its linker's table of addresses may be out of reach."""
    if machine.triple != _BARE_ARM:
        return source
    return re.sub(r"^(@\S+ = (?:external )?)global", r"\1dso_local global", source, flags=re.MULTILINE) + _PROBING


@functools.cache
def _generator(machine: _Machine) -> Any:
    llvm = _binding()
    if cpu.is_arm(machine.triple) != cpu.is_arm(target().triple):
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    options = machine.name, machine.features, 2, machine.relocation, machine.code_model
    return llvm.Target.from_triple(machine.triple).create_target_machine(*options)


@functools.lru_cache(1)
def _pass_builder(machine: _Machine, number: int) -> Any:
    """llvmlite leaks 1.5 KB for each, so they are shared. But each run adds a test for `optnone` to the later ones."""
    options = _binding().create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = False
    return _binding().create_pass_builder(_generator(machine), options)


@contextlib.contextmanager
def _tidied(source: str, machine: _Machine) -> Iterator[Any]:
    """The code is already in vectors and has nothing to inline, so it needs only -O1's passes for one function."""
    llvm = _binding()
    with in_llvm, llvm.create_context() as context, llvm.parse_assembly(_adapted(source, machine), context) as module:
        module.triple, module.data_layout = machine.triple, str(_generator(machine).target_data)
        module.verify()
        for function in (each for each in module.functions if not each.is_declaration):
            builder = _pass_builder(machine, next(_tidyings) // _BUILDER_SHARE)
            (passes := builder.getFunctionPassManager()).run(function, builder)
            llvm.NewPassManager._dispose(passes)  # which its own `close` overlooks
            passes.detach()
        yield module


def build(source: str, target: Target | None = None, *, is_loaded: bool = True) -> bytes:
    """An object file, by default for this machine. One that `is_loaded` is for `link`, and not the system's linker."""
    if prebuilt and not target and (found := prebuilt.get(hashlib.sha256(source.encode()).hexdigest())):
        return found
    machine = _machine_for(target, is_loaded)

    def compile() -> bytes:
        with _tidied(source, machine) as module:
            return bytes(_generator(machine).emit_object(module))

    key = [str(_binding().llvm_version_info), *machine, _adapted(source, machine)]
    return cache.fetch(key, compile if len(source) < _LONG_SOURCE else lambda: _on_a_deep_stack(compile))


def _on_a_deep_stack(function: Callable[[], bytes]) -> bytes:
    """LLVM recurses along a chain of operations, and a very long one would overflow a usual stack."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1, "cubelet-compiler") as pool:
        with in_llvm:
            usual = threading.stack_size(_DEEP_STACK)
            try:
                result = pool.submit(function)
            finally:
                threading.stack_size(usual)
        return result.result()


def assembly(source: str, target: Target) -> str:
    with _tidied(source, machine := _machine_for(target)) as module:
        return str(_generator(machine).emit_assembly(module))


@functools.lru_cache(1)
def _linker(number: int) -> Any:
    """JITLink if it can be had, since it keeps an object's sections within the reach of small code."""
    machine = _machine_for(None)
    create = functools.partial(_binding().create_lljit_compiler, _generator(machine))
    try:
        return create(use_jit_link=machine.relocation == "pic")
    except RuntimeError:  # on macOS, it needs hooks into the system's unwinder
        return create(use_jit_link=False)


@functools.cache
def _c_library() -> dict[str, int]:
    """Windows has several at once, and a search could find `malloc` in one and `free` in another."""
    if sys.platform != "win32":
        return {}
    library = ctypes.CDLL("ucrtbase")
    found = {name: getattr(library, name, None) or getattr(library, f"_{name}", None) for name in C_FUNCTIONS}
    return {name: ctypes.cast(each, ctypes.c_void_p).value or 0 for name, each in found.items() if each}


class Library(dict[str, int]):
    """The address of each export. Its code is unloaded when it is freed."""


def _unload(code: Any, linker: list[Any]) -> None:
    with in_llvm:
        code.close()
        linker.clear()  # which frees it, if that was its last code


def link(binary: bytes, exports: list[str], imports: dict[str, int] | None = None) -> Library:
    with in_llvm:
        library = _binding().JITLibraryBuilder().add_object_img(binary).add_current_process()
        for name, address in (_c_library() | (imports or {})).items():
            library.import_symbol(name, address)
        for name in exports:
            library.export_symbol(name)
        linker = _linker((number := next(_libraries)) // _LINKER_SHARE)
        code = library.link(linker, f"cubelet{number}")
        loaded = Library({name: code[name] for name in exports})
        weakref.finalize(loaded, _unload, code, [linker]).atexit = False
        return loaded
