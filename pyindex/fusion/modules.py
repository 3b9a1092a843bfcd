"""Gives one `nn.Module` a fused `forward`, and leaves its class as it is.

The method is bound to that module, so each way of copying a module must bind it afresh.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from torch.fx import GraphModule
from torch.nn import Module

from pyindex import private
from pyindex.fusion.functions import fused_copy


def fuse_forward(module: Module) -> None:
    """A `forward` that was set on the instance stays, since something else has put it there.

    So does a `GraphModule`'s, which `recompile()` replaces on the class.
    """
    function = inspect.getattr_static(type(module), "forward")
    if "forward" in vars(module) or isinstance(module, GraphModule) or not isinstance(function, FunctionType):
        return
    if (fused := fused_copy(function)) is not function:
        for name, method in {"forward": fused, **_COPIERS}.items():
            vars(module)[name] = MethodType(method, module)


def _without_fusion(module: Module, state: dict[str, Any]) -> dict[str, Any]:
    """The module's attributes, less those that `fuse_forward` set."""
    still_fused = getattr(module.forward, "__wrapped__", None) is type(module).forward
    added = {*_COPIERS, "forward"} if still_fused else _COPIERS
    return {name: value for name, value in state.items() if name not in added}


def _reduce(module: Module, protocol: int) -> tuple[Any, ...]:
    reduced: Any = type(module).__reduce_ex__(module, protocol)
    create, args, *rest = reduced
    if rest and isinstance(rest[0], dict):
        rest[0] = _without_fusion(module, rest[0])
    return _created, (create, args), *rest


def _created(create: Callable[..., Module], args: tuple[Any, ...]) -> Module:
    fuse_forward(module := create(*args))
    return module


def _replicate(module: Module) -> Module:
    replica = getattr(type(module), private.REPLICATE_METHOD)(module)
    replica.__dict__ = _without_fusion(module, vars(replica))
    fuse_forward(replica)
    return replica


#: The methods that `copy`, `pickle` and `nn.DataParallel` call.
_COPIERS: dict[str, Callable[..., Any]] = {"__reduce_ex__": _reduce, private.REPLICATE_METHOD: _replicate}
