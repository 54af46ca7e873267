"""Puts together the header, the source and, for a CPU, the object file."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence

from ... import __version__
from ...lower.faults import LOG_WORDS
from ...runtime.cpu import llvm
from ...runtime.cuda import tensor_maps
from ...runtime.devices import get_target
from ...runtime.files import write_whole
from ...targets import Target, cpu
from ..chips import chip_of
from ..generality import Serves
from ..records import LOG, Field, Message, Variant
from ..variants import Exported
from . import support
from .functions import Function
from .text import comment, identifier, message, string

Pairs = Sequence[tuple[Variant, Exported]]

_SUFFIXES = {"cpu": ".cpp", "cuda": ".cu", "hip": ".hip"}
# The x86 instruction sets that both GCC and Clang can ask a chip about. Each of the rest comes with one of these.
_ASKABLE = """popcnt sse3 ssse3 sse4.1 sse4.2 sse4a avx avx2 fma fma4 xop bmi bmi2 gfni avx512f avx512vl avx512bw
    avx512dq avx512cd avx512ifma avx512vbmi avx512vbmi2 avx512vnni avx512bitalg avx512vpopcntdq avx512bf16""".split()


def write_sources(header: str, target_name: str, kernels: Mapping[str, Pairs]) -> None:
    stem, target = os.path.basename(header).removesuffix(".h"), get_target(target_name)
    if target.family not in _SUFFIXES:
        raise ValueError(f"there is no C header for {target}: export it to a file for `cb.load`")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", stem):
        raise ValueError(f"the functions in {header} begin with its name, so that must be a C identifier")
    pairs: list[tuple[Variant, Exported]] = []
    functions, taken = [], {f"{stem}_sync", f"{stem}_error"}
    for kernel, given in kernels.items():
        own = [pair for pair in given if pair[1].serves is not Serves.UNALIGNED]  # which C's arrays never are
        if (name := f"{stem}_{identifier(kernel)}") in taken:
            raise ValueError(f"kernel {kernel} cannot be {name} in C, which is taken: pass a dict that renames it")
        taken.add(name)
        functions.append(Function(name, kernel, {k: pair[0] for k, pair in enumerate(own, len(pairs))}, target))
        pairs += own
    outputs = {".o": _object(stem, target, pairs)} if target.family == "cpu" else {}
    outputs[_SUFFIXES[target.family]] = "\n".join(_source(stem, target, pairs, functions)).encode()
    outputs[".h"] = "\n".join(_header(stem, target, functions)).encode()
    for suffix, data in outputs.items():
        write_whole(header.removesuffix(".h") + suffix, data)


def _command(stem: str, target: Target) -> str:
    arch = target.arch
    return {
        "cpu": f"c++ -std=c++17 -O2 -pthread {stem}.cpp {stem}.o",
        "cuda": f"nvcc -std=c++17 -O2 -gencode arch={arch.replace('sm', 'compute')},code={arch} {stem}.cu",
        "hip": f"hipcc -std=c++17 -O2 --offload-arch={arch} -fno-strict-aliasing -munsafe-fp-atomics {stem}.hip",
    }[target.family]


def _header(stem: str, target: Target, functions: Sequence[Function]) -> Iterator[str]:
    yield comment(f"Written by cubelet {__version__} for {chip_of(target)}. Build your program with:")
    yield comment(f"  {_command(stem, target)} ...")
    yield f"#ifndef CUBELET_{stem}_H\n#define CUBELET_{stem}_H\n#include <stdbool.h>\n#include <stdint.h>\n"
    yield support.TYPES
    yield '#ifdef __cplusplus\nextern "C" {\n#endif\n'
    yield from (function.declaration() for function in functions)
    if target.family != "cpu":
        yield comment("Waits for the stream, and reports the first fault of these kernels on the current device.")
        yield f"cubelet_status {stem}_sync(void* stream);\n"
    yield comment("What this thread's last status other than CUBELET_OK meant.")
    yield f"const char* {stem}_error(void);\n"
    yield "#ifdef __cplusplus\n}\n#endif\n#endif\n"


def _object(stem: str, target: Target, pairs: Pairs) -> bytes:
    """All the kernels as one module, in which each has a name that no other library's does."""
    import llvmlite.binding as binding  # slow to import, and only the CPU needs it

    context = binding.create_context()
    whole = binding.parse_assembly("", context)
    for number, (variant, compiled) in enumerate(pairs):
        module = binding.parse_assembly(compiled.source, context)
        module.get_function(variant.entry).name = f"cubelet_{stem}_variant{number}"
        whole.link_in(module)
    return llvm.build(str(whole), target, is_loaded=False)


def _device_code(stem: str, target: Target, pairs: Pairs) -> Iterator[str]:
    """It comes before most headers, whose macros could meet its names."""
    if target.family == "cpu":
        return
    if target.family == "cuda":
        is_wrong = f"defined(__CUDA_ARCH__) && __CUDA_ARCH__ < {re.sub('[^0-9]', '', target.arch)}0"
        yield "#pragma nv_diag_suppress 177, 550  // for what is never used"
    else:
        is_wrong = f"defined(__HIP_DEVICE_COMPILE__) && !defined(__{target.arch}__)"
        yield '#include <hip/hip_runtime.h>\n#pragma clang diagnostic ignored "-Weverything"'
    yield f"#if {is_wrong}\n#error {string(f'this is for {target}: build it with {_command(stem, target)}')}\n#endif\n"
    for number, (_, compiled) in enumerate(pairs):
        source = re.sub(r'^extern "C" (?=__global__)', "", compiled.source, flags=re.MULTILINE)
        yield f"namespace cubelet_{stem}_variant{number} {{\n{source}}}\n"


def _messages(name: str, messages: Sequence[Message]) -> Iterator[str]:
    if messages:
        yield f"std::string {name}(int64_t number, [[maybe_unused]] const int64_t*& words) {{\n  switch (number) {{"
        yield from (f"    case {k}: return {message(each)};" for k, each in enumerate(messages))
        yield '  }\n  return "";\n}'


def _support(stem: str, target: Target, variants: Sequence[Variant]) -> Iterator[str]:
    yield f"constexpr int64_t cb_log_words = {LOG_WORDS};"
    yield support.COMMON
    if target.family == "cpu":
        yield "inline int cb_multiprocessors() { return 1; }\ninline const char* cb_lack() {"
        for feature in () if cpu.is_arm(target.triple) else filter(target.features.__contains__, _ASKABLE):
            lack = f"{stem} was compiled for {chip_of(target)}, but this CPU lacks {feature}"
            yield f'  if (!__builtin_cpu_supports("{feature}")) return {string(lack)};'
        yield "  return nullptr;\n}"
        yield support.CPU
        return
    words = [sum(isinstance(part, Field) for part in each.parts) for variant in variants for each in variant.faults]
    yield f"constexpr char cb_name[] = {string(f'{stem}, compiled for {target}')};"
    yield f"constexpr int cb_record_words = {2 + max(words, default=0)};"
    yield f"constexpr int cb_most_maps = {max(len(variant.maps) for variant in variants)};"
    if target.family == "hip":
        yield re.sub("|".join([*map(re.escape, support.HIP_NAMES), "cuda"]), _for_hip, support.GPU)
        return
    yield from (support.CUDA, support.GPU)
    if any(variant.maps for variant in variants):
        yield f"constexpr int cb_last_faulty_driver = {tensor_maps._LAST_FAULTY_DRIVER};"
        yield f"constexpr uint64_t cb_small_array = {tensor_maps._SMALL_ARRAY};"
        yield f"constexpr uint64_t cb_faulty_bit = {tensor_maps._FAULTY_BIT};"
        yield support.TENSOR_MAPS


def _for_hip(name: re.Match[str]) -> str:
    return support.HIP_NAMES.get(name[0], "hip")


def _source(stem: str, target: Target, pairs: Pairs, functions: Sequence[Function]) -> Iterator[str]:
    variants, is_cpu = [variant for variant, _ in pairs], target.family == "cpu"
    yield f"// Written by cubelet {__version__} for {chip_of(target)}. See {stem}.h.\n"
    yield from _device_code(stem, target, pairs)
    yield f'#include "{stem}.h"\n'
    yield from (f"#include <{name}>" for name in support.INCLUDES + ["cuda.h"] * any(each.maps for each in variants))
    symbols = [f"cubelet_{stem}_variant{number}" for number in range(len(variants))]
    yield from (f'extern "C" void {symbol}();' for symbol in symbols if is_cpu)
    yield "\nnamespace {"
    yield from _support(stem, target, variants)
    rows = []
    for number, (variant, symbol) in enumerate(zip(variants, symbols, strict=True)):
        tables = {f"cb_faults{number}": variant.faults, f"cb_prints{number}": variant.prints}
        yield from (line for name, messages in tables.items() for line in _messages(name, messages))
        code, log = symbol + f"::{variant.entry}" * (not is_cpu), (*variant.pointers, LOG).index(LOG)
        shown = ", ".join(name if messages else "nullptr" for name, messages in tables.items())
        rows.append(f"  {{(const void*){code}, {variant.units}, {shown}, {log}}},")
    yield from ("const cb_variant cb_variants[] = {", *rows, "};\n}\n")
    yield from (function.definition() for function in functions)
    if not is_cpu:
        yield f"cubelet_status {stem}_sync(void* stream) {{ return cb_sync(stream); }}"
    yield f"const char* {stem}_error(void) {{ return cb_error.c_str(); }}\n"
