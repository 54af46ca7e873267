"""NVIDIA's matrix, copy and barrier instructions. Each function gives one's PTX from its results and operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..ir.nodes import Instruction, Swizzle
from ..ir.program import Program
from ..lang.layouts import Mma
from ..targets.matrices import ptx_type
from .dialect import Operand

Names = Sequence[str]
_SWIZZLE_MODES = {128: 1, 64: 2, 32: 3}


def _listed(names: Names) -> str:
    return f"{{{', '.join(names)}}}"


def _mma(sums: Names, args: Names, mma: Mma, counts: Sequence[int]) -> str:
    rest = iter(args)
    a, b, *scales = (_listed([next(rest) for _ in range(n)]) for n in counts)
    scaling = "".join(f", {scale}, {{0, 0}}" for scale in scales)
    return f"mma.sync.aligned.{mma.name} {_listed(sums)}, {a}, {b}, {_listed(sums)}{scaling};"


def _describe(name: str, start: str, transposed: bool, swizzle: Swizzle, skip: int) -> str:
    """A matrix descriptor. It counts in 16 bytes: the address, from panel to panel, and from 8 rows to the next 8."""
    across = swizzle.rows * swizzle.panel // 16 if transposed else 1
    high = _SWIZZLE_MODES[swizzle.panel] << 30 | 8 * swizzle.panel // 16
    return f"add.u32 low, {start}, {across << 16 | skip // 16}; mov.b64 {name}, {{low, {high}}};"


def _group_mma(sums: Names, args: Names, is_tied: bool, mma: Mma, columns: int, b: Any, a: Any = None) -> str:
    types = ".".join(ptx_type(each.dtype) for each in (mma.c, mma.a, mma.b))
    transposes = [str(int(each[0])) for each in (a, b) if each and mma.a.dtype.bits == 16]
    flags = "".join(f", {flag}" for flag in ["1", "1"] * mma.c.dtype.is_float + transposes)
    lines = ["{ .reg .b32 low, from_a, from_b; .reg .b64 a, b;", f"bfe.u32 from_b, {args[0]}, 4, 14;"]
    lines += [f"bfe.u32 from_a, {args[1]}, 4, 14;"] * bool(a) + ["wgmma.fence.sync.aligned;"]
    for step, skip in enumerate(b[2]):
        lines += [_describe("b", "from_b", *b[:2], skip)]  # type: ignore[call-arg]
        lines += [_describe("a", "from_a", *a[:2], a[2][step])] if a else []  # type: ignore[call-arg]
        left, adds = "a" if a else _listed(args[1 + 4 * step : 5 + 4 * step]), int(is_tied or step > 0)
        shape = f"m64n{columns}k{mma.shape[2]}"
        lines.append(f"wgmma.mma_async.sync.aligned.{shape}.{types} {_listed(sums)}, {left}, b, {adds}{flags};")
    return "\\n".join([*lines, "wgmma.commit_group.sync.aligned; }"])


def _matrices(verb: str, count: int, transposed: bool) -> str:
    return f"{verb}matrix.sync.aligned.m8n8.x{count}{'.trans' * transposed}.shared.b16"


def _load_box(_: Names, args: Names, rank: int, taps: int, once: bool) -> str:
    descriptor, tile, _, barrier, *rest = args
    coordinates, offsets, mask = rest[:rank], rest[rank : rank + taps], rest[rank + taps :]
    name = f"cp.async.bulk.tensor.{rank}d.shared::cluster.global{'.im2col' * bool(taps)}.mbarrier::complete_tx::bytes"
    name += ".multicast::cluster" * len(mask) + ".L2::cache_hint" * once
    operands = (
        f"[{tile}]",
        f"[{descriptor}, {_listed(coordinates)}]",
        f"[{barrier}]",
        *[_listed(offsets)] * bool(taps),
        *mask,
    )
    policy = "createpolicy.fractional.L2::evict_first.b64 policy;" * once
    return f"{{ .reg .b64 policy; {policy} {name} {', '.join([*operands, *['policy'] * once])}; }}"


def _store_box(_: Names, args: Names, is_im2col: bool) -> str:
    name = f"cp.async.bulk.tensor.{len(args) - 3}d.global.shared::cta{'.im2col_no_offs' * is_im2col}.bulk_group"
    return f"{name} [{args[0]}, {_listed(args[3:])}], [{args[1]}];"


def _wait_stores(_: Names, __: Names, pending: int, landed: bool) -> str:
    return (
        f"cp.async.bulk.wait_group {pending}; fence.proxy.async;"
        if landed
        else f"cp.async.bulk.wait_group.read {pending};"
    )


def _arrive(scope: str, space: str, token: str, cell: str, *expected: str) -> str:
    name = f"mbarrier.arrive{'.expect_tx' * len(expected)}.release.{scope}.shared::{space}.b64"
    return f"{name} {', '.join([token, f'[{cell}]', *expected])};"


def _try_wait(scope: str, done: str, cell: str, state: str, is_parity: bool) -> str:
    name = f"mbarrier.try_wait{'.parity' * is_parity}.acquire.{scope}.shared::cta.b64"
    return f"{{ .reg .pred p; {name} p, [{cell}], {state}; selp.u32 {done}, 1, 0, p; }}"


_TEXTS: dict[str, Callable[..., str]] = {
    "mma": _mma,
    "group wait": lambda _, __, pending: f"wgmma.wait_group.sync.aligned {pending};",
    "set registers": lambda _, __, count, more: f"setmaxnreg.{'inc' if more else 'dec'}.sync.aligned.u32 {count};",
    "load matrices": lambda words, a, transposed: (
        f"{_matrices('ld', len(words), transposed)} {_listed(words)}, [{a[0]}];"
    ),
    "store matrices": lambda _, a, transposed: f"{_matrices('st', len(a) - 1, transposed)} [{a[0]}], {_listed(a[1:])};",
    "copy": lambda _, a, size: (
        f"cp.async.{'cg' if size == 16 else 'ca'}.shared.global [{a[0]}], [{a[1]}], {size}, {a[2]};"
    ),
    "commit copies": lambda *_: "cp.async.commit_group;",
    "wait copies": lambda _, __, pending: f"cp.async.wait_group {pending};" if pending else "cp.async.wait_all;",
    "hold for copies": lambda _, a: f"cp.async.mbarrier.arrive.shared::cta.b64 [{a[0]}];",
    "load box": _load_box,
    "store box": _store_box,
    "commit stores": lambda *_: "cp.async.bulk.commit_group;",
    "wait stores": _wait_stores,
    "prefetch map": lambda _, a: f"prefetch.tensormap [{a[0]}];",
    "fence engines": lambda _, __, is_global: f"fence.proxy.async{'' if is_global else '.shared::cta'};",
    "set up barrier": lambda _, a, arrivals: f"mbarrier.init.shared::cta.b64 [{a[0]}], {arrivals};",
    "publish barriers": lambda *_: "fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;",
    "expect": lambda _, a: f"mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [{a[0]}], {a[1]};",
}


def _text(instruction: Instruction, results: Names, args: Names, operands: Sequence[Operand], scope: str) -> str:
    match instruction.name:
        case "group mma":
            return _group_mma(results, args, bool(instruction.tied), *instruction.options)
        case "arrive":
            return _arrive(scope, "cta", *results, *args)
        case "arrive in cube":
            arrival = _arrive(scope, "cluster", "_", "cell", *args[2:])
            return f"{{ .reg .b32 cell; mapa.shared::cluster.u32 cell, {args[0]}, {args[1]}; {arrival} }}"
        case "try wait":
            return _try_wait(scope, results[0], args[0], args[1], operands[1].type.bits == 32)
    return _TEXTS[instruction.name](results, args, *instruction.options)


def _bound(operand: Operand, mark: str = "") -> str:
    if operand.space == "shared":
        return f'"r"((u32)__cvta_generic_to_shared({operand.text}))'
    type = operand.type
    floats = {"f32": "f", "f64": "d"}
    register = "l" if operand.space else floats.get(type.name) or {16: "h", 64: "l"}.get(type.bits, "r")
    return f'"{mark}{register}"({operand.text})'


def spell(instruction: Instruction, results: Sequence[Operand], args: Sequence[Operand], program: Program) -> str:
    """Barriers order memory across the cluster only where units access each other's, since that costs a fence."""
    tied, names = instruction.tied, [f"%{k}" for k in range(len(results) + len(args))]
    scope = "cluster" if program.is_distributed else "cta"
    text = _text(instruction, names[: len(results)], names[len(results) :], args, scope)
    outputs = ", ".join(_bound(each, "+" if k < tied else "=") for k, each in enumerate(results))
    return f'asm volatile("{text}" : {outputs} : {", ".join(map(_bound, args))} : "memory");'
