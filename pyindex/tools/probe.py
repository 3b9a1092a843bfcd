"""Follows an expression on meta tensors, to learn its plan and the range of each index."""

from __future__ import annotations

import builtins
import dataclasses
from typing import Any

import torch

from pyindex.parse.indexers import MASK_DTYPES, key_items
from pyindex.parse.methods import KEY_OPS, LOOKUP_OPS, ChainMethods
from pyindex.parse.resolve import Resolver
from pyindex.tools.expression import Expression, UsageError
from pyindex.tools.specs import Specs, TensorSpec
from pyindex.views import view
from pyindex.views.view import Subscriber


@dataclasses.dataclass
class Findings:
    #: The `View` that the expression reads or writes, over meta tensors.
    view: Any = None
    #: For each tensor whose entries end up as indices, the least size that they select from.
    limits: dict[str, int] = dataclasses.field(default_factory=dict)
    masks: set[str] = dataclasses.field(default_factory=set)


def probe(expression: Expression, specs: Specs, mode: str = "raise") -> Findings:
    """Raises `UsageError` if the expression does not suit its inputs."""
    findings = Findings()

    def start(name: str, spec: TensorSpec) -> _Probe:
        return _Probe(view(torch.empty(spec.shape, dtype=spec.dtype, device="meta"), mode=mode), name, spec, findings)

    if isinstance(specs[expression.names[0]], int):
        raise UsageError(f"{expression.names[0]} is indexed, so it must be a tensor, as in 'x=f32[8192,4096]'")
    args = [spec if isinstance(spec, int) else start(name, spec) for name, spec in specs.items()]
    try:
        result = expression.eager()(*args)
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise UsageError(str(error).replace("_Probe", "Tensor").replace("ChainMethods.", "")) from error
    if not (expression.writes or isinstance(result, _Probe)):
        raise UsageError(f"{expression.text!r} is not a tensor: oindex and vindex take a subscript")
    if not expression.writes:
        findings.view = result.chain
    return findings


@dataclasses.dataclass(frozen=True)
class _Probe(ChainMethods):
    """A chain that starts from the input `name`."""

    chain: Any
    name: str
    spec: TensorSpec
    findings: Findings

    @property
    def shape(self) -> torch.Size:
        return self.chain.shape

    @property
    def oindex(self) -> Subscriber:
        return Subscriber(self, "oindex")  # type: ignore[arg-type]

    @property
    def vindex(self) -> Subscriber:
        return Subscriber(self, "vindex")  # type: ignore[arg-type]

    def __getitem__(self, key: Any) -> _Probe:
        return self._step("getitem", (key,))

    def __setitem__(self, key: Any, value: Any) -> None:
        self._assign("getitem", key, value)

    def __iadd__(self, value: Any) -> _Probe:
        return self

    def _assign(self, op: str, key: Any, value: Any) -> None:
        if self.chain.explain().kernels:
            raise UsageError("eager torch would write to a temporary copy: put the index tensors in the last subscript")
        self.findings.view = self._step(op, (key,)).chain

    def _to_device(self, device: Any) -> builtins.bool:
        return False

    def _unfused(self, name: str, *args: Any, **kwargs: Any) -> Any:
        raise UsageError(f"this form of {name}() is not fused, so it cannot be explained or timed here")

    def _step(self, op: str, args: tuple[Any, ...]) -> _Probe:
        if op == "repeat_interleave" and isinstance(args[1], _Probe):
            raise UsageError("the repeats of repeat_interleave() must be an int here: the shape depends on them")
        masks = [item for item in key_items(args[0]) if _is_mask(item) and item.shape] if op in KEY_OPS else []
        self.findings.masks.update(mask.name for mask in masks)

        def positions(mask: torch.Tensor) -> torch.Tensor:
            return torch.empty(round(masks.pop(0).spec.share_set * mask.numel()), dtype=torch.int64, device="meta")

        resolved = Resolver(self.chain.device, positions).step(op, _opened(args, op in LOOKUP_OPS))
        after = self.chain._step(op, resolved, resolved=True)
        if op in KEY_OPS:
            self._limit_key(key_items(args[0]))
        elif op in LOOKUP_OPS:
            self._limit(args[1], self.shape.numel() if args[0] is None or not self.shape else self.shape[args[0]])
        elif op == "select":
            self._limit(args[1], self.shape[args[0]])
        elif op == "narrow":
            self._limit(args[1], self.shape[args[0]] - args[2] + 1)
        return dataclasses.replace(self, chain=after)

    def _limit_key(self, items: tuple[Any, ...]) -> None:
        unnamed, dim = len(self.shape) - sum(map(_covers, items)), 0
        for item in items:
            if isinstance(item, _Probe) and not _is_mask(item):
                self._limit(item, self.shape[dim])
            dim += unnamed if item is ... else _covers(item)

    def _limit(self, index: Any, size: builtins.int) -> None:
        if isinstance(index, _Probe):
            self.findings.limits[index.name] = min(size, self.findings.limits.get(index.name, size))


def _is_mask(item: Any) -> bool:
    return isinstance(item, _Probe) and item.chain.dtype in MASK_DTYPES


def _covers(item: Any) -> int:
    if item is None or item is ... or isinstance(item, bool):
        return 0
    return len(item.shape) if _is_mask(item) else 1


def _opened(value: Any, lookup: bool) -> Any:
    """`value` with a View for each probe. A 0-d tensor that is read as a number needs data, and gets a 0."""
    if type(value) in (tuple, list):
        return type(value)(_opened(item, lookup) for item in value)
    if not isinstance(value, _Probe):
        return value
    if not (value.shape or lookup):
        return torch.zeros((), dtype=value.chain.dtype)
    steps = value.chain._chain().steps
    return value.chain if steps else value.chain.get()
