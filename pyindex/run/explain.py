"""Describes how a chain would run, and runs nothing."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import torch

from pyindex import backends, private
from pyindex.host.operand import Operand, describe, leaves, map_leaves
from pyindex.host.sym import hint
from pyindex.host.trace import Trace
from pyindex.parse.chain import Chain
from pyindex.parse.indexers import Slice, parse
from pyindex.parse.methods import KEY_OPS
from pyindex.plan import transfer
from pyindex.plan.address_map import AddressMap
from pyindex.plan.expr import Expr, walk
from pyindex.plan.steps import apply_step, compose
from pyindex.run import kernels
from pyindex.run.read import split_views
from pyindex.state import forced


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    """How a chain runs. `assembly` needs a target, and `registers` and `spills` an NVIDIA one."""

    kernels: int
    backend: str
    plan: str
    source: str = ""
    target: str | None = None
    assembly: str | None = None
    registers: int | None = None
    spills: int | None = None

    def __str__(self) -> str:
        usage = "" if self.registers is None else f": {self.registers} registers, {self.spills} spills"
        compiled = f"\ncompiled  for {self.target}{usage}" if self.assembly else ""
        return f"{self.plan}{compiled}\n\n{self.source}".rstrip()

    __repr__ = __str__


class _Text(str):
    __repr__ = str.__str__


def _spec(dtype: torch.dtype, shape: Sequence[Any]) -> _Text:
    return _Text(f"{str(dtype).removeprefix('torch.')}{list(shape)}")


def _shown(value: Any) -> Any:
    def show(leaf: Any) -> Any:
        return _spec(leaf.dtype, leaf.shape) if isinstance(leaf, Operand) else getattr(leaf, "mode", leaf)

    return map_leaves(value, show)


def _indexer_text(indexer: Any) -> _Text:
    if isinstance(indexer, Slice):
        return _Text("Slice(" + ":".join("" if part is None else str(part) for part in indexer).removesuffix(":") + ")")
    return _Text(f"{type(indexer).__name__}({', '.join(repr(_shown(field)) for field in indexer[:1])})")


def _steps(chain: Chain) -> tuple[list[str], int]:
    """A line for each step, and the bytes that eager torch reads and writes for them."""
    plan, lines, moved = AddressMap(chain.source, chain.policy), [], 0
    for plan.step, (op, args) in enumerate(chain.steps, 1):
        shown = tuple(map(_indexer_text, parse(args[0], plan.ndim, op))) if op in KEY_OPS else args
        before = plan.dtype
        apply_step(plan, op, args)
        copies = plan.last_copy == plan.step
        moved += hint(plan.numel) * (before.itemsize + plan.dtype.itemsize) * copies
        arguments = ", ".join(repr(_shown(arg)) for arg in shown)
        lines.append(f"{plan.step}. {op}({arguments}) -> {_spec(plan.dtype, plan.shape)}{', a copy in eager' * copies}")
    return lines, moved


def _formula(chain: Chain, read: transfer.Transfer) -> list[str]:
    names = {operand: f"index{at}" if at else "source" for at, operand in enumerate(leaves(chain, Operand))}
    texts: dict[Expr, str] = {axis: f"i{at}" for at, axis in enumerate(read.axes)}
    lines = [", ".join(f"{texts[axis]} < {axis.extent}" for axis in read.axes)] if read.axes else []
    for expr in walk([read.address, read.value]):
        args = [texts[arg] for arg in expr.args]
        if expr.op == "sum":
            terms = [
                arg if hint(factor) == 1 else f"{factor}*{arg}" for arg, factor in zip(args, expr.info[0], strict=True)
            ]
            text = " + ".join(terms + [str(expr.info[1])] * (not terms or hint(expr.info[1]) != 0))
            texts[expr] = text
        elif expr.op == "bits":
            texts[expr] = hex(hint(expr.info))
        elif expr.op == "load":
            texts[expr] = f"{names[expr.info]}[{args[0]}]"
        elif expr.op == "check":
            texts[expr] = f"p{len(lines)}"
            lines.append(f"{texts[expr]} = {args[2]}, checked against size {expr.info.size}")
        elif expr.op != "axis":
            texts[expr] = (
                f"{str(expr.info[1]).removeprefix('torch.') if expr.op == 'cast' else expr.op}({', '.join(args)})"
            )
        if len(texts[expr]) > 80 and expr.op != "sum":
            lines.append(f"p{len(lines)} = {texts[expr]}")
            texts[expr] = f"p{len(lines) - 1}"
    return [*lines, f"out[{texts[read.address]}] = {texts[read.value]}"]


def _backend_for(chain: Chain, target: str | None) -> tuple[str, str]:
    """The back end's name, and why if it is "torch"."""
    device = chain.source.device
    if not all(map(private.is_plain, leaves(chain, torch.Tensor))):
        return "torch", "a tensor is a subclass, or a transform or dispatch mode is watching it"
    name = "triton" if target else (forced.name or "cpu") if device.type == "meta" else backends.name_for(device)
    return name, "it is forced" if forced.name else f"pyindex has no kernels for {device.type}"


def _section(title: str, lines: Sequence[str]) -> str:
    return f"{title:10}" + f"\n{'':10}".join(lines)


def explain(chain: Chain, target: str | None = None) -> Explanation:
    name, reason = _backend_for(chain, target)
    gpu: Any = backends.load("triton") if target else None
    if gpu:
        gpu.check_target(target)
    trace = Trace(dry=True)
    bound = describe(chain) if name == "torch" else trace.bind("a0", chain)
    plan, (steps, eager_bytes) = compose(bound), _steps(describe(chain))
    source = f"{_spec(chain.source.dtype, chain.source.shape)} on {chain.source.device}, mode {chain.policy.mode!r}"
    sections = [_section("source", [source]), _section("steps", steps or ["none"])]
    if not plan.last_copy or name == "torch":
        why = f"torch's operators, because {reason}" if plan.last_copy else "no kernel: the result is a view"
        return Explanation(0, name, "\n".join([*sections, _section("runs as", [why])]), target=target)
    bound, plan, _ = split_views(bound, plan)
    out = kernels.launch_read(trace, backends.load(name), plan)
    moved = math.prod(map(hint, plan.shape)) * (plan.source.dtype.itemsize + plan.word_dtype.itemsize)
    if trace.kernels:
        sections.append(_section("address", _formula(bound, transfer.read(compose(bound), out))))
    sections.append(_section("bytes", [f"{moved:,} moved, against {eager_bytes:,} in eager torch"]))
    sections.append(_section("runs as", [f"1 {name} kernel" if trace.kernels else "no kernel: the result is empty"]))
    compiled = trace.kernels[0].compile_for(target) if target and trace.kernels else ()
    text = "".join(kernel.source for kernel in trace.kernels)
    return Explanation(len(trace.kernels), name, "\n".join(sections), text, target, *compiled)
