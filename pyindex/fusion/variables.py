"""A site's arguments, and what lies inside them, as variables of its host function.

Looking inside a value is safe only if that runs none of the user's code, so each rule first guards the types that
make it so.
"""

from __future__ import annotations

import dataclasses
import inspect
import types
from typing import Any

import numpy
import torch

from pyindex.fusion import exact
from pyindex.host.operand import Operand
from pyindex.host.sym import Sym, code, hint
from pyindex.host.trace import Handle, Trace

_MISSING = object()
SEQUENCES = (tuple, list, torch.Size)
#: Types whose attribute lookup is Python's usual one, and descriptors that only read a field.
_USUAL_LOOKUPS = (object, tuple, dict, types.ModuleType, types.SimpleNamespace)
_FIELDS = (types.MemberDescriptorType, type(Handle.text))


class UnsafeError(Exception):
    """The argument has to wait for the steps before it."""


@dataclasses.dataclass
class Held:
    """A host variable that nothing has been assumed of yet, and its value in this call."""

    name: str
    value: Any


def require(safe: bool) -> None:
    if not safe:
        raise UnsafeError


def is_int(value: Any) -> bool:
    return type(value) in (int, Sym)


class Variables:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._tensors: dict[int, Operand] = {}

    def type_of(self, held: Held) -> type:
        self._trace.guard(f"type({held.name}) is {self._trace.reference(type(held.value))}")
        return type(held.value)

    def bound(self, value: Any) -> Any:
        """The value with symbols for its integers and tensors. Lists, which may be long, stay as they are."""
        if not isinstance(value, Held):
            return value
        if issubclass(type(value.value), torch.Tensor):
            return self._tensor(value)
        kind = self.type_of(value)
        if kind in (tuple, torch.Size):
            return tuple(self.unpacked(value))
        if kind is slice:
            fields = [self._field(value, name) for name in ("start", "stop", "step")]
            return slice(*[self.position(self.bound(field)) for field in fields])
        if kind is numpy.int64:
            return self._trace.integer(f"int({value.name})", int(value.value))
        if kind in (range, numpy.ndarray) or issubclass(kind, numpy.integer):
            return Handle(value.name)
        require(not issubclass(kind, tuple))
        return value if kind in (list, float) else self._trace.bind(value.name, value.value)

    def _tensor(self, held: Held) -> Operand:
        if id(held.value) not in self._tensors:
            self._tensors[id(held.value)] = self._trace.bind(held.name, held.value)
        operand = self._tensors[id(held.value)]
        if operand.name != held.name:
            self._trace.guard(f"{held.name} is {operand.name}")
        return operand

    def _field(self, held: Held, name: str) -> Held:
        return Held(self._trace.variable(f"{held.name}.{name}"), getattr(held.value, name))

    def unpacked(self, value: Any) -> list[Any]:
        if not isinstance(value, Held):
            require(type(value) in SEQUENCES)
            return list(value)
        require(self.type_of(value) in SEQUENCES)
        self._trace.guard(f"len({value.name}) == {len(value.value)}")
        items = [Held(self._trace.variable(f"{value.name}[{at}]"), item) for at, item in enumerate(value.value)]
        return list(map(self.bound, items))

    def position(self, value: Any) -> Any:
        """In a key, a 0-d tensor is the integer that it holds."""
        if isinstance(value, Operand) and value.ndim == 0 and value.dtype in exact.INDEX_TYPES:
            require(value.device.type != "meta")
            return self._trace.integer(f"{value.name}.item()", int(value.example))  # type: ignore[arg-type]
        require(not isinstance(value, (Held, list, float, str)))
        return value

    def stored(self, owner: Held, name: str) -> Held:
        """An attribute that is only looked up: no property, and no `__getattr__` but `nn.Module`'s."""
        kind, trace = self.type_of(owner), self._trace
        member = inspect.getattr_static(kind, name, None)
        require(getattr(kind.__getattribute__, "__objclass__", None) in _USUAL_LOOKUPS)
        require(isinstance(member, _FIELDS) or not hasattr(type(member), "__get__"))
        arguments = f"{trace.reference(name)}, {trace.reference(_MISSING)}"
        if getattr(kind, "__getattr__", None) in (None, torch.nn.Module.__getattr__) and kind is not types.ModuleType:
            return Held(trace.variable(f"getattr({owner.name}, {arguments})"), getattr(owner.value, name, _MISSING))
        return Held(trace.variable(f"vars({owner.name}).get({arguments})"), vars(owner.value).get(name, _MISSING))

    def element(self, owner: Held, key: Any) -> Held:
        trace, name = self._trace, owner.name
        if self.type_of(owner) is dict:
            require(is_int(key) or type(key) is str)
            variable = trace.variable(f"{name}.get({trace.text(key)}, {trace.reference(_MISSING)})")
            return Held(variable, owner.value.get(hint(key), _MISSING))
        require(is_int(key))
        count = len(owner.value)
        require(trace.test(f"-len({name}) <= {code(key)} < len({name})", -count <= hint(key) < count))
        return Held(trace.variable(f"{name}[{code(key)}]"), owner.value[hint(key)])
