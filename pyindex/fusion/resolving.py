"""The slower road, for chains whose masks, lists and arrays must become index tensors before they are planned."""

from __future__ import annotations

from typing import Any

import numpy
import torch

from pyindex.fusion.exact import INDEX_TYPES, plan_read, plan_write
from pyindex.host.operand import leaves
from pyindex.host.site import Site, Sites, binding
from pyindex.parse.chain import Chain, Step
from pyindex.parse.methods import LOOKUP_OPS
from pyindex.parse.resolve import Resolver
from pyindex.plan import values
from pyindex.plan.steps import USER_ERRORS
from pyindex.run import kernels
from pyindex.run.masks import true_positions
from pyindex.views.view import fills_a_mask


def _is_data(value: Any) -> bool:
    """Whether pyindex and torch read this part of a key alike, and reading it runs none of the user's code."""
    if type(value) is list:
        return set(map(type, value)) in ({int}, {bool})
    if type(value) is numpy.ndarray:
        return value.dtype in (numpy.int64, numpy.int32, numpy.bool_) and value.ndim > 0
    if isinstance(value, torch.Tensor):
        return value.dtype in (*INDEX_TYPES, torch.bool)
    return True


def _resolved(chain: Chain, resolver: Resolver) -> Chain | None:
    def resolve(op: str, args: tuple[Any, ...]) -> Step:
        if op in LOOKUP_OPS:
            return op, args
        if op != "getitem":
            numbers = leaves(args[::2] if op == "repeat_interleave" else args, torch.Tensor)
            if any(number.dim() or number.dtype not in INDEX_TYPES for number in numbers):
                raise TypeError
            return op, resolver.step(op, args)
        if not all(map(_is_data, args[0])):
            raise TypeError
        return op, (tuple([item if isinstance(item, Chain) else resolver.key(item, op) for item in args[0]]),)

    try:
        return chain._replace(steps=tuple([resolve(op, args) for op, args in chain.steps]))
    except USER_ERRORS:
        return None


_reads = Sites(lambda key: Site(binding(plan_read), lambda *args: None))
_writes = Sites(lambda key: Site(binding(plan_write), lambda *args: None))


def resolve_and_read(given: Chain) -> torch.Tensor | None:
    """Read a chain with masks, lists or arrays in it."""
    chain = _resolved(given, Resolver(given.source.device, true_positions))
    return chain and _reads[kernels.key_of(chain)].run(chain)


def resolve_and_write(given: Chain, value: Chain | values.Scalar) -> bool | None:
    one_number = isinstance(value, values.Scalar) or (not value.steps and value.source.dim() == 0)
    needs_no_count = one_number and fills_a_mask(given.steps[0][1][0], 0)
    chain = _resolved(given, Resolver(given.source.device, None if needs_no_count else true_positions))
    return chain and _writes[kernels.key_of(chain)].run(chain, value)
