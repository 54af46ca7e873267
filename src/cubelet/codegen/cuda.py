"""CUDA C++ as NVRTC takes it, with no headers."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ..ir.ops import ROWS
from ..ir.types import INTEGERS
from ..targets import Target
from .dialect import C_FUNCTIONS, Dialect, call

_TYPES = {"bool": "bool", "f32": "float", "f64": "double", "i32": "int"}
_TYPEDEFS = {"i8": "signed char", "i16": "short", "i64": "long long", "u8": "unsigned char", "u16": "unsigned short"}
_TYPEDEFS |= {"u32": "unsigned", "u64": "unsigned long long", "f16": "unsigned short", "bf16": "unsigned short"}
_REGISTERS = {"float": "f", "u16": "h", "u32": "r", "int": "r", "void*": "l"}
_SCOPES = {"cube": ("_block", ".cta"), "device": ("", ""), "system": ("_system", ".sys")}  # in C++ and in PTX

_HELPERS = {
    **{name: f"typedef {c} {name};" for name, c in _TYPEDEFS.items()},
    "cb_pack": "template <class T, int n> struct alignas(n * sizeof(T)) cb_pack { T at[n]; };",
    "cb_tensor_map": "struct alignas(64) cb_tensor_map { u64 words[16]; };",
    "cb_remote": """\
__device__ inline void* cb_remote(const void* own, int offset, int bits) {
  void* found;
  asm("mapa.u64 %0, %1, %2;" : "=l"(found) : "l"((char*)own + (offset & (1 << bits) - 1)), "r"((offset >> bits) - 1));
  return found;
}""",
    "cb_record": """\
// Word 0 of `faults` is claimed by the first fault, word 1 points to the host's record, and the rest mark launches.
template <class... Words> __device__ inline void cb_record(volatile u64* faults, u64 launch, Words... words) {
  faults[2 + launch % 64] = launch;
  if (faults[0] || atomicCAS((u64*)faults, 0, 1)) return;
  volatile u64 *record = (u64*)faults[1], *next = record;
  ((*++next = words), ...);
  // No fence: the host waits for the kernel before it reads the words. One would slow down every atomic, and leak
  // memory in the driver for each module that is loaded.
  *record = launch;
}""",
    "cb_leave": """\
__device__ inline void cb_leave(int* words, bool is_in_cluster) {
  atomicOr(words + threadIdx.x / 32, 1);
  if (is_in_cluster && atomicAdd(words + (blockDim.x + 31) / 32, 1) == blockDim.x - 1)
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}""",
    "cb_fault": "template <class... Words> __device__ __noinline__ void cb_fault(Words... all) { cb_record(all...); }",
}

_SPELLINGS = {
    "position unit.pos": "(int)threadIdx.x",
    "position plane.lane": "(int)(threadIdx.x % 32)",
    "position plane.pos": "(int)(threadIdx.x / 32)",
    **{f"position cube.{axis}": f"(int)blockIdx.{axis}" for axis in "xyz"},
    **{f"bitcast {sign}32 f32": "__uint_as_float({0})" for sign in "iu"},
    **{f"bitcast {sign}64 f64": "__longlong_as_double({0})" for sign in "iu"},
    **{f"bitcast f32 {type}": "({T})__float_as_uint({0})" for type in ("i32", "u32")},
    **{f"bitcast f64 {type}": "({T})__double_as_longlong({0})" for type in ("i64", "u64")},
    **{
        f"{code} {type}": call(f"{'fabs' if code == 'abs' else code}{suffix}", ROWS[code].arity)
        for code in (*C_FUNCTIONS, "abs", "rsqrt")
        for type, suffix in (("f32", "f"), ("f64", ""))
    },
    **{f"fast {name} f32": f"__{name}f({{0}})" for name in ("exp", "log", "log2", "log10", "sin", "cos")},
    **{
        f"{code} {type}": call(code, 2) if type.bits >= 32 else f"({{T}}){code}((int){{0}}, (int){{1}})"
        for code in ("min", "max")
        for type in INTEGERS
    },
    "mul_hi i32": "__mulhi({0}, {1})",
    "mul_hi u32": "__umulhi({0}, {1})",
    "mul_hi i64": "__mul64hi({0}, {1})",
    "mul_hi u64": "__umul64hi({0}, {1})",
    **{
        f"{code} {sign}{bits}": spelling.replace("#", "ll" * (bits == 64))
        for code, spelling in {
            "count_ones": "({T})__popc#({0})",
            "leading_zeros": "({T})__clz#({0})",
            "trailing_zeros": "({T})__clz#(__brev#({0}))",
            "reverse_bits": "({T})__brev#({0})",
        }.items()
        for sign in "iu"
        for bits in (32, 64)
    },
    "vote": "__ballot_sync({0}, {1})",
    "exchange index": "__shfl_sync({0}, {1}, {2})",
    **{f"exchange {mode}": f"__shfl_{mode}_sync({{0}}, {{1}}, {{2}})" for mode in ("xor", "up", "down")},
    "plane_sync": "__syncwarp({0})",
    "sync": "__syncthreads()",
    "sync cluster": 'asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory")',
    "sync arrival": 'asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory")',
    "cluster": "__cluster_dims__({0}, {1}, {2}) ",
    "remote": "cb_remote({0}, {1} * {scale}, {bits})",
    "descriptor": "const __grid_constant__ cb_tensor_map",
    "uniform": "__shfl_sync(~0u, {0}, 0)",
    "sync_any": "__syncthreads_or({0})",
    "fence": "__threadfence()",
    "fence cube": "__threadfence_block()",
    "fence system": "__threadfence_system()",
    **{f"scope {scope}": suffix for scope, (suffix, _) in _SCOPES.items()},
    **{f"atomic load {type}": "*(volatile {T}*){0}" for type in INTEGERS},
    **{f"atomic store {type}": "*(volatile {T}*){0} = {1}" for type in INTEGERS},
    **{
        f"atomic {update} {type}": call(f"atomic{name}{{scope}}", 2 + (name == "CAS"))
        for update, name, types in [
            ("add", "Add", "i32 u32 u64 f32 f64"),
            ("swap", "Exch", "i32 u32 u64"),
            ("compare_exchange", "CAS", "i32 u32 u64"),
            *((update, update.title(), "i32 u32 i64 u64") for update in ("min", "max")),
            *((update, update.title(), "i32 u32 u64") for update in ("and", "or", "xor")),
        ]
        for type in types.split()
    },
    "check": "cb_fault(cb_faults, cb_launch, {words})",
    "check in place": "cb_record(cb_faults, cb_launch, {words})",
    "settle groups": 'asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory")',
    "any active": "__any_sync(__activemask(), {0})",
    "leave": "cb_leave({0}, {1})",
    "poll": "cb_faults[2 + cb_launch % 64] == cb_launch",
    "prefetch": 'asm volatile("prefetch.global.L2 [%0];" :: "l"({0}))',
    "assume": "__builtin_assume({0})",
    "pack": "cb_pack<{T}, {count}>",
    "rolled": "#pragma unroll 1",
    "inline": "__device__ inline",
}

# These round toward zero and saturate. NaN gives 0 only from a float to 32 bits (PTX ISA, `cvt`).
for _source, _from in (("f32", "float"), ("f64", "double")):
    for _type, _to in (("i32", "int"), ("u32", "uint"), ("i64", "ll"), ("u64", "ull")):
        _call = f"__{_from}2{_to}_rz({{0}})"
        _SPELLINGS[f"cast {_source} {_type}"] = (
            _call if _from + _type[1:] == "float32" else f"({{0}} == {{0}} ? {_call} : 0)"
        )
    for _type, _low, _high in (("i8", -128, 127), ("u8", 0, 255), ("i16", -32768, 32767), ("u16", 0, 65535)):
        _call = _SPELLINGS[f"cast {_source} i32"]
        _SPELLINGS[f"cast {_source} {_type}"] = f"({{T}})min(max({_call}, {_low}), {_high})"


class _Table:
    """The spellings for one chip. What CUDA has only in its headers is a function of one PTX instruction."""

    def __init__(self, features: frozenset[str]) -> None:
        self.features, self.spellings, self.helpers = features, dict(_SPELLINGS), dict(_HELPERS)
        self.conversions()
        self.arithmetic()
        self.atomics()
        # NVRTC 13.0 and 13.5 choose between truncated integers at their old width, and can lose half of the result.
        self.function("cb_opaque", "mov.b32", "u32", ["u32"])
        self.spellings["opaque"] = "({T})cb_opaque({0})"
        if "early_start" in features:
            self.spellings["await"] = wait = 'asm volatile("griddepcontrol.wait;" ::: "memory")'
            self.spellings["await and pass on"] = f'{wait}; asm volatile("griddepcontrol.launch_dependents;")'
        if "elect" in features:
            self.function("cb_elect", "{ .reg .pred p; elect.sync _|p, %1; selp.u32 %0, 1, 0, p; }", "u32", ["u32"])
            self.spellings["elect"] = "cb_elect({0})"

    def function(self, name: str, ptx: str, result: str, operands: Sequence[str]) -> None:
        """`ptx` is a mnemonic, or else whole text, in which the result is `%0`."""
        count = len(operands) + bool(result)
        text = ptx if "%" in ptx else f"{ptx} {', '.join(f'%{k}' for k in range(count))};"
        if result == "u16" and "f16" in ptx and "x2" not in ptx:
            # Without this move, which is free, NVRTC 13.0 stores a half's low byte by converting its value.
            text = f"{{ .reg .b16 h; {text.replace('%0', 'h')} mov.b16 %0, h; }}"
        params = ", ".join(f"{type} a{k}" for k, type in enumerate(operands))
        inputs = ", ".join(f'"{_REGISTERS[type]}"(a{k})' for k, type in enumerate(operands))
        output = result and f'"={_REGISTERS[result]}"(r)'
        volatile, memory = (" volatile", ' : "memory"') if "void*" in operands or ".sync" in ptx else ("", "")
        body = f'asm{volatile}("{text}" : {output} : {inputs}{memory});'
        body = f"{result} r; {body} return r;" if result else body
        self.helpers[name] = f"__device__ inline {result or 'void'} {name}({params}) {{ {body} }}"

    def instruction(self, key: str, ptx: str, result: str, *operands: str) -> str:
        self.function(name := f"cb_{key.replace(' ', '_')}", ptx, result, operands)
        self.spellings[key] = call(name, len(operands))
        return name

    def conversions(self) -> None:
        self.instruction("cast f16 f32", "cvt.f32.f16", "float", "u16")
        for type in ("f16", "bf16")[: 1 + ("bf16_convert" in self.features)]:
            self.instruction(f"cast f32 {type}", f"cvt.rn.{type}.f32", "u16", "float")
            if "bf16_convert" in self.features:
                self.instruction(f"pair cast f32 {type}", f"cvt.rn.{type}x2.f32 %0, %2, %1;", "u32", "float", "float")
        if "tf32_convert" in self.features:
            self.instruction("cast f32 tf32", "cvt.rn.tf32.f32", "u32", "float")
        for type in ("f8e4m3", "f8e5m2", "f6e2m3", "f6e3m2", "f4e2m1"):
            if f"{type[:2]}_convert" in self.features:
                self.small_float(type)

    def small_float(self, type: str) -> None:
        """These convert only in pairs."""
        down, up = f"cvt.rn.satfinite.{type[2:]}x2.f32 %0, %2, %1;", f"cvt.rn.f16x2.{type[2:]}x2 %0, %1;"
        if type == "f4e2m1":  # whose pair is one byte
            down = f"{{ .reg .b8 t; {down.replace('%0', 't')} cvt.u16.u8 %0, t; }}"
            up = f"{{ .reg .b8 t; cvt.u8.u16 t, %1; {up.replace('%1', 't')} }}"
        to_small = self.instruction(f"pair cast f32 {type}", down, "u16", "float", "float")
        to_half = self.instruction(f"pair cast {type} f16", up, "u32", "u16")
        # With no NaN of its own, a type would get its greatest value.
        x, y = (f"{{{k}}}" if type[1] == "8" else f"{{{k}}} == {{{k}}} ? {{{k}}} : -0.0f" for k in range(2))
        self.spellings[f"pair cast f32 {type}"] = f"{to_small}({x}, {y})"
        self.spellings[f"cast f32 {type}"] = f"({{T}}){to_small}({x}, 0)"
        self.spellings[f"cast {type} f16"] = f"({{T}}){to_half}({{0}})"
        if type == "f4e2m1":
            self.spellings[f"pair cast {type} f16"] = f"{to_half}({{0}} & 15 | {{0}} >> 4 & 0xf0)"
            self.helpers["cb_nibbles"] = "__device__ inline u16 cb_nibbles(u16 x) { return (x | x << 4) & 0xf0f; }"
            self.spellings[f"pair cast f32 {type}"] = f"cb_nibbles({to_small}({x}, {y}))"

    def arithmetic(self) -> None:
        self.instruction("estimate reciprocal", "rcp.approx.ftz.f32", "float", "float")
        self.instruction("estimate quotient", "div.full.f32", "float", "float", "float")
        self.instruction("estimate rsqrt", "rsqrt.approx.ftz.f32", "float", "float")
        for code in ("add", "sub"):
            self.instruction(f"saturating_{code} i32", f"{code}.sat.s32", "int", "int", "int")
        codes = {code: f"{code}.rn" for code in ("add", "sub", "mul", "fma")} | {"neg": "neg", "abs": "abs"}
        if "min_nan" in self.features:
            codes |= {"min": "min.NaN", "max": "max.NaN", "fmin": "min", "fmax": "max"}
            for code in ("min", "max"):
                self.instruction(f"{code} f32", f"{code}.NaN.f32", "float", "float", "float")
        for type in ("f16", "bf16"):
            for code, ptx in codes.items() if f"{type}_pairs" in self.features else ():
                self.instruction(f"{code} {type}", f"{ptx}.{type}", "u16", *["u16"] * ROWS[code].arity)
                self.instruction(f"pair {code} {type}", f"{ptx}.{type}x2", "u32", *["u32"] * ROWS[code].arity)
        for code in ("add", "min", "max", "and", "or", "xor") if "plane_reduce" in self.features else ():
            value = "{0}" if code in ("add", "min", "max") else "(u32){0}"
            for type in ("i32", "u32"):
                self.spellings[f"reduce {code} {type}"] = f"({{T}})__reduce_{code}_sync({{1}}, {value})"

    def atomic(self, key: str, ptx: str, result: str, operands: list[str]) -> None:
        """`ptx` has `#` for the scope."""
        name = f"cb_{key.replace(' ', '_')}"
        for suffix, scope in _SCOPES.values():
            self.function(name + suffix, ptx.replace("#", scope), result, ["void*", *operands])
        self.spellings[key] = call(f"{name}{{scope}}", 1 + len(operands))

    def atomics(self) -> None:
        halves = [type for type in ("f16", "bf16") if f"{type}_pairs" in self.features]
        for type in halves:
            self.atomic(f"atomic add {type}", f"atom#.add.noftz.{type} %0, [%1], %2;", "u16", ["u16"])
            both = f"{{ .reg .b32 t; mov.b32 t, {{%1, %2}}; red#.add.noftz.{type}x2 [%0], t; }}"
            self.atomic(f"atomic add {type} x2", both, "", ["u16"] * 2)
        runs = [("f32", 2), ("f32", 4), *((type, count) for type in halves for count in (4, 8))]
        for type, count in runs if "vector_atomics" in self.features else ():
            values, flush = ", ".join(f"%{k + 1}" for k in range(count)), ".noftz" * (type != "f32")
            ptx, operand = f"red#.add{flush}.v{count}.{type} [%0], {{{values}}};", "float" if type == "f32" else "u16"
            self.atomic(f"atomic add {type} x{count} global", ptx, "", [operand] * count)


def _spell(*args: Any) -> str:
    from .ptx import spell  # which most programs never need

    return spell(*args)


@functools.cache
def dialect(target: Target) -> Dialect:
    table = _Table(target.features)
    return Dialect(
        types=_TYPES | {name: name for name in _TYPEDEFS},
        spellings=table.spellings,
        helpers=table.helpers,
        reserved=frozenset(
            "threadIdx blockIdx blockDim gridDim warpSize linux unix offsetof va_arg va_copy va_end va_start".split()
        ),
        kernel='extern "C" __global__ void {cluster}__launch_bounds__({bounds}) {name}({params})',
        fault_params="volatile u64* cb_faults, u64 cb_launch",
        spaces={
            "shared": "__shared__ __align__(16) {T} {name}[{size}];",
            "local": "__align__(16) {T} {name}[{size}];",
            "constant": "__device__ const __align__(16) {T} {name}[{size}]",
        },
        static_shared=48 << 10,
        dynamic_shared="extern __shared__ __align__({align}) char cb_shared[];",
        instruction=_spell,
    )
