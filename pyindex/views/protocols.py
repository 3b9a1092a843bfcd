"""Lets a View stand where a tensor is expected, by reading it first."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch

from pyindex import private

_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor", "lshift", "rshift")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_UNARY = ("neg", "pos", "abs", "invert", "bool", "int", "float", "complex", "index")
_FORWARDED = ("contains", "reversed", "array", "dlpack", "dlpack_device")


def _in_place(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__")


def _refusal(name: str) -> RuntimeError:
    return RuntimeError(f"{name} would change a temporary: write through a View with put(), or call get() first")


def _holds_view(value: Any) -> bool:
    return any([isinstance(item, TensorProtocols) for item in (value if type(value) in (list, tuple) else [value])])


def _read_all(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)([_read_all(item) for item in value])
    if type(value) is dict:
        return {name: _read_all(item) for name, item in value.items()}
    return value.get() if isinstance(value, TensorProtocols) else value


class TensorProtocols:
    __slots__ = ()
    #: Makes NumPy's operators defer to ours.
    __array_priority__ = 1000

    def __init_subclass__(cls) -> None:
        private.hide_sequence_protocol(cls)

    def get(self) -> torch.Tensor:
        raise NotImplementedError

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Dynamo takes the name for a constant only once it has been formatted.
        name, kwargs = f"{getattr(func, '__name__', '')}".split(".")[0], kwargs or {}
        if _holds_view(kwargs.get("out")):
            raise _refusal(f"{name}(out=)")
        first = args[0] if args else kwargs.get("input", kwargs.get("tensor"))
        if (_in_place(name) or kwargs.get("inplace")) and _holds_view(first):
            raise _refusal(f"{name}()")
        return func(*_read_all(args), **_read_all(kwargs))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __iter__(self) -> Iterator[torch.Tensor]:
        return iter(self.get())

    def __format__(self, spec: str) -> str:
        return format(self.get(), spec) if spec else repr(self)


def _forward(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: TensorProtocols, *args: Any, **kwargs: Any) -> Any:
        operands = [self.get(), *_read_all(args)]
        return function(*(operands[::-1] if reflected else operands), **kwargs)

    return method


def _attribute(name: str) -> Any:
    def refuse(self: TensorProtocols, *args: Any, **kwargs: Any) -> None:
        raise _refusal(f"{name}()")

    return refuse if _in_place(name) else property(lambda self: getattr(self.get(), name))


# A `__getattr__` would be shorter, but makes every attribute of a View three times as slow.
for _name in dir(torch.Tensor):
    if not _name.startswith("_"):
        setattr(TensorProtocols, _name, _attribute(_name))
for _name in _BINARY:
    setattr(TensorProtocols, f"__r{_name}__", _forward(getattr(operator, f"__{_name}__"), reflected=True))
for _name in (*_BINARY, *(f"i{name}" for name in _BINARY), *_COMPARISONS):
    setattr(TensorProtocols, f"__{_name}__", _forward(getattr(operator, f"__{_name}__")))
for _name in (*_UNARY, *_FORWARDED):
    setattr(TensorProtocols, f"__{_name}__", _forward(getattr(torch.Tensor, f"__{_name}__")))
