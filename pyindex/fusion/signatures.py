"""Has torch's own parser judge a step's arguments. A `View` takes more, such as an int where torch wants a tuple."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from pyindex.fusion.syntax import FUNCTIONS
from pyindex.host.operand import Operand
from pyindex.host.sym import Sym
from pyindex.host.trace import Handle
from pyindex.parse.chain import Chain


class _Inert(torch.Tensor):
    """torch parses a call's arguments before it comes here."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> None:
        return None


_RECEIVER = torch.empty((), device="meta").as_subclass(_Inert)
#: It passes for a tensor and for an int.
_UNKNOWN = torch.zeros((), dtype=torch.int64, device="cpu")


def _stand_in(value: Any) -> Any:
    if isinstance(value, (Operand, Chain, Handle)):
        return _UNKNOWN
    return tuple(map(_stand_in, value)) if type(value) is tuple else 1 if isinstance(value, Sym) else value


def check_call(name: str, is_function: bool, args: list[Any], keywords: dict[Any, Any]) -> None:
    """Raise torch's `TypeError` if no overload of the method or function takes arguments of these types."""
    # `Tensor.unflatten` is written in Python, and parses later.
    call: Any = FUNCTIONS[name] if is_function or name == "unflatten" else getattr(torch.Tensor, name)
    # With subclass overrides turned off, the call goes on to fail on the stand-ins.
    with contextlib.suppress(IndexError, RuntimeError, ValueError):
        call(_RECEIVER, *map(_stand_in, args), **{key: _stand_in(value) for key, value in keywords.items()})
