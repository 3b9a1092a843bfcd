"""Records one run of the planner as the source of a host function."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from pyindex import private
from pyindex.host.operand import Operand
from pyindex.host.sym import Int, Sym, Term, code, hint

MAX_VALUES = 200_000
_NAME = re.compile(r"\b[a-z]+\d+\b")


class UnplannableError(Exception):
    """The arguments need work that a host function cannot do; the site's slow path takes them."""


class Handle(NamedTuple):
    """Source text for a value that exists only when the host function runs."""

    text: str


class Constant:
    """Base of values that a plan depends on wholly. They are compared by identity, so intern them."""

    __slots__ = ()


class _Let(NamedTuple):
    names: tuple[str, ...]
    statement: str


class Trace:
    """A host function under construction: first guards and arithmetic, which have no effects, then the actions.

    Callers' values never enter the text, except as integers. All other objects are passed through `namespace`.
    """

    def __init__(self, dry: bool = False) -> None:
        self.namespace: dict[str, Any] = {}
        #: A dry trace is only looked at: back ends list their `kernels` in it, and compile nothing.
        self.dry = dry
        self.kernels: list[Any] = []
        self._prologue: list[_Let | Term | str] = []
        self._actions: list[str] = []
        self._guards: set[str] = set()
        self._integers: dict[str, Sym] = {}
        self._references: dict[int, str] = {}
        self._count = 0

    def _name(self, prefix: str) -> str:
        self._count += 1
        if self._count > MAX_VALUES:
            raise ValueError(f"this expression is too large: pyindex plans at most {MAX_VALUES} values")
        return f"{prefix}{self._count}"

    def reference(self, value: Any) -> str:
        if id(value) not in self._references:
            self._references[id(value)] = name = self._name("ref")
            self.namespace[name] = value
        return self._references[id(value)]

    def text(self, value: Any) -> str:
        """Source text that rebuilds a value made of symbols, operands, handles, tuples and constants."""
        if isinstance(value, Handle):
            return value.text
        if isinstance(value, Operand):
            return value.name
        if value is None or isinstance(value, bool):
            return repr(value)
        if isinstance(value, (int, Sym)):
            return code(value)
        if isinstance(value, slice):
            return f"slice{self.text((value.start, value.stop, value.step))}"
        if isinstance(value, tuple):
            items = f"({''.join(self.text(item) + ', ' for item in value)})"
            return self.reference(type(value)) + items if hasattr(value, "_fields") else items
        return self.reference(value)

    def guard(self, code: str) -> None:
        if code not in self._guards:
            self._guards.add(code)
            self._prologue.append(code)

    def test(self, code: str, answer: bool) -> bool:
        """Record that the condition `code` has this answer."""
        self.guard(code if answer else f"not ({code})")
        return answer

    def ask(self, function: Callable[[], Any]) -> bool:
        """Whether `function()` is true, with a guard that it stays so."""
        return self.test(f"{self.reference(function)}()", bool(function()))

    def integer(self, code: str, value: int, low: float = -math.inf) -> Sym:
        if code not in self._integers:
            name = self._name("n")
            self._prologue.append(_Let((name,), f"{name} = {code}"))
            self._integers[code] = self._symbol(name, value, low)
        return self._integers[code]

    def _symbol(self, name: str, value: int, low: float) -> Sym:
        term = Term(self, name, value, low)
        self._prologue.append(term)
        return Sym(1, (term,))

    def _unpack(self, code: str, count: int, prefix: str) -> list[str]:
        names = [self._name(prefix) for _ in range(count)]
        if names:
            self._prologue.append(_Let(tuple(names), f"{', '.join(names)}, = {code}"))
        return names

    def bind(self, name: str, value: Any) -> Any:
        """Guard the structure of the variable `name`, and give its value with symbols for integers and tensors."""
        kind = type(value)
        if (
            value is None
            or value is ...
            or kind in (bool, torch.dtype, torch.memory_format)
            or isinstance(value, Constant)
        ):
            self.guard(f"{name} is {self.text(value)}")
            return value
        if kind in (str, torch.device):
            same = self.reference(value)
            self.guard(f"{name} is {same} or (type({name}) is {self.reference(kind)} and {name} == {same})")
            return value
        if isinstance(value, torch.Tensor):
            return self._bind_tensor(name, value)
        self.guard(f"type({name}) is {self.reference(kind)}")
        if kind is int:
            return self._symbol(name, value, -math.inf)
        if kind is slice:
            return slice(*(self._bind_field(name, value, field) for field in ("start", "stop", "step")))
        if isinstance(value, tuple):
            if not hasattr(value, "_fields"):
                self.guard(f"len({name}) == {len(value)}")
            items = map(self.bind, self._unpack(name, len(value), "v"), value)
            return kind(*items) if hasattr(value, "_fields") else tuple(items)
        raise UnplannableError

    def _bind_field(self, name: str, value: slice, field: str) -> Any:
        if getattr(value, field) is None:
            return self.bind(f"{name}.{field}", None)
        return self.bind(self.variable(f"{name}.{field}"), getattr(value, field))

    def variable(self, code: str) -> str:
        """A name for the value of `code`, which has no effects, so that guards may test it."""
        name = self._name("v")
        self._prologue.append(_Let((name,), f"{name} = {code}"))
        return name

    def bind_layout(
        self,
        shape_code: str,
        shape: Sequence[int],
        strides_code: str,
        strides: Sequence[int],
        units_known: bool = False,
    ) -> tuple[list[Int], list[Int]]:
        """Symbols for a shape and strides of known rank. A stride that continues another dimension's is a product."""
        size_names = self._unpack(shape_code, len(shape), "s")
        stride_names = self._unpack(strides_code, len(shape), "t")
        sizes: list[Int] = [self._symbol(name, size, 0) or 0 for name, size in zip(size_names, shape, strict=True)]
        result: list[Int] = list(strides)
        reached: dict[int, Int] = {0: 0, 1: 1}
        for dim in sorted(reversed(range(len(shape))), key=lambda dim: (strides[dim], shape[dim] > 1)):
            if strides[dim] not in reached:
                result[dim] = self._symbol(stride_names[dim], strides[dim], 0) or 0
            elif strides[dim] > 1 or not units_known:
                result[dim] = reached[strides[dim]] if strides[dim] > 1 else strides[dim]
                self.guard(f"{stride_names[dim]} == {code(result[dim])}")
            reached[strides[dim] * shape[dim]] = result[dim] * sizes[dim]
        return sizes, result

    def _bind_tensor(self, name: str, tensor: torch.Tensor) -> Operand:
        if not private.is_plain(tensor):
            self.guard(f"isinstance({name}, {self.reference(torch.Tensor)})")
            self.guard(f"not {self.reference(private.is_plain)}({name})")
            raise UnplannableError
        self.guard(f"not {self.reference(private.dispatch_modes)}()")
        units = [stride if stride <= 1 else None for stride in tensor.stride()]
        self.guard(f"{self.reference(private.tensor_guard(tensor, units))}({name})")
        layout = self.bind_layout(f"{name}.shape", tensor.shape, f"{name}.stride()", tensor.stride(), units_known=True)
        return Operand(*layout, tensor.dtype, tensor.device, name, tensor)

    def pointer(self, operand: Operand) -> Int | Handle:
        """The address of the first element. It is a symbol, fit for guards, unless the function allocates it."""
        if operand.example is None:
            return Handle(f"{operand.name}.data_ptr()")
        tensor, name, span, itemsize = operand.example, operand.name, operand.span, operand.dtype.itemsize
        if not self.dry and (tensor.storage_offset() + hint(span)) * itemsize > tensor.untyped_storage().nbytes():
            raise RuntimeError(f"a tensor of shape {list(tensor.shape)} has had its storage shrunk or freed")
        self.guard(f"({name}.storage_offset() + {code(span)}) * {itemsize} <= {name}.untyped_storage().nbytes()")
        return self.integer(f"{name}.data_ptr()", tensor.data_ptr(), 0)

    def act(self, statement: str) -> None:
        self._actions.append(statement)

    def evaluate(self, code: str) -> Handle:
        name = self._name("r")
        self.act(f"{name} = {code}")
        return Handle(name)

    def call(self, function: Callable[..., Any], *args: Any) -> Handle:
        return self.evaluate(f"{self.reference(function)}({', '.join(map(self.text, args))})")

    def attempt(self, plan: Callable[[], Any], error: type[Exception], instead: str) -> Handle:
        """The result of the actions that `plan()` adds or, if they give `None` or raise `error`, of `instead`."""
        start = len(self._actions)
        result = self.evaluate(self.text(plan()))
        tried = [f"    {action}" for action in self._actions[start:]]
        self._actions[start:] = ["try:", *tried, f"except {self.reference(error)}: {result.text} = None"]
        self.act(f"if {result.text} is None: {result.text} = {instead}")
        return result

    def source(self, parameters: Sequence[str], result: Any) -> str:
        """The function's text. When a guard fails it passes its arguments to `miss`."""
        actions = [*self._actions, f"return {self.text(result)}"]
        miss = f"return miss({', '.join(parameters)})"
        live = set(_NAME.findall(" ".join(actions)))
        lines: list[str] = []
        for entry in reversed(self._prologue):
            if isinstance(entry, _Let):
                kept = [] if live.isdisjoint(entry.names) else [entry.statement]
            else:
                conditions = entry.conditions() if isinstance(entry, Term) else [entry]
                kept = [f"if not ({condition}): {miss}" for condition in conditions]
            live.update(_NAME.findall(" ".join(kept)))
            lines += kept
        body = "".join(f"    {line}\n" for line in (*reversed(lines), *actions))
        return f"def host({', '.join(parameters)}, miss=miss):\n{body}"
