"""Evaluates a chain's arguments ahead of its steps, while a site plans.

It leaves code in the host function, where `x.shape[0] - self.window` costs what it does as written. An expression
that might run the user's code raises `UnsafeError`.
"""

from __future__ import annotations

import ast
import functools
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch

from pyindex.fusion import exact, signatures
from pyindex.fusion.syntax import FUNCTIONS, MAKERS, METHODS, PROPERTIES, QUERY_METHODS
from pyindex.fusion.variables import SEQUENCES, Held, UnsafeError, Variables, is_int, require
from pyindex.host.operand import Operand
from pyindex.host.sym import Sym, maximum, minimum
from pyindex.host.trace import Handle, Trace, UnplannableError
from pyindex.parse.chain import Chain
from pyindex.parse.methods import LOOKUP_OPS, ChainMethods, same_device
from pyindex.plan.steps import USER_ERRORS

_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_DIVISIONS = {ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod}
_FUNCTION_NAMES = {function: name for name, function in FUNCTIONS.items()}


CANNOT_FUSE = (UnsafeError, UnplannableError, *USER_ERRORS)


class Computed(Handle):
    """A tensor that torch's operators compute from the arguments, such as `index + 1`."""


class _Collector(ChainMethods):
    def __init__(self, chain: Chain) -> None:
        self.chain = chain

    def _step(self, op: str, args: tuple[Any, ...]) -> Self:
        return type(self)(self.chain._replace(steps=(*self.chain.steps, (op, args))))

    def _unfused(self, name: str, *args: Any, **kwargs: Any) -> Any:
        raise UnsafeError

    def _to_device(self, device: Any) -> bool:
        return same_device(device, self.chain.source.device)


def _is_tensor(value: Any) -> bool:
    return isinstance(value, (Operand, Chain, Computed))


def _is_inert(value: Any) -> bool:
    """Whether torch can read the value without running the user's code."""
    if type(value) in (tuple, list):
        return all(map(_is_inert, value))
    return value is None or type(value) in (int, Sym, bool, str, Operand, torch.dtype, torch.device)


class Evaluator:
    """`as_written(node)` is host code that evaluates an expression with Python's own operators."""

    def __init__(self, trace: Trace, args: Sequence[Any], as_written: Callable[[ast.expr], str]) -> None:
        self._trace = trace
        self._as_written = as_written
        self.variables = Variables(trace)
        self.names: dict[str, Any] = {f"a{number}": Held(f"a{number}", arg) for number, arg in enumerate(args)}

    def evaluate(self, node: ast.expr | None) -> Any:
        match node:
            case None:
                return None
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.names[name]
            case ast.Tuple(items):
                return tuple(self._items(items, self.argument))
            case ast.List(items):
                return self._items(items, self.argument)
            case ast.Slice(lower, upper, step):
                return slice(*[self.variables.position(self.argument(bound)) for bound in (lower, upper, step)])
            case ast.Attribute(owner, name):
                return self._attribute(node, self.evaluate(owner), name)
            case ast.Subscript(owner, key):
                return self._subscript(node, self.evaluate(owner), key)
            case ast.Call():
                return self._call(node)
            case ast.UnaryOp(ast.USub(), operand) if is_int(number := self.argument(operand)):
                return -number
            case ast.UnaryOp(ast.USub() | ast.Invert(), operand):
                return self._computed(node, [self.evaluate(operand)])
            case ast.BinOp(left, _, right):
                return self._binary(node, self.evaluate(left), self.evaluate(right))
            case ast.Compare(left, [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE() | ast.Eq() | ast.NotEq()], [right]):
                return self._computed(node, [self.evaluate(left), self.evaluate(right)])
        raise UnsafeError

    def argument(self, node: ast.expr | None, may_nest: bool = True) -> Any:
        """The value as a step takes it. A chain that cannot be a nested lookup runs first, as written."""
        value = self.variables.bound(self.evaluate(node))
        if isinstance(value, Chain) and (not may_nest or exact.contains(value, Handle) or not exact.is_index(value)):
            assert node is not None
            return Computed(self._as_written(node))
        return value

    def _items(self, nodes: list[ast.expr], evaluate: Callable[[ast.expr], Any]) -> list[Any]:
        items = []
        for node in nodes:
            items += (
                self.variables.unpacked(self.evaluate(node.value))
                if isinstance(node, ast.Starred)
                else [evaluate(node)]
            )
        return items

    def key(self, node: ast.expr) -> tuple[Any, ...]:
        key = self.argument(node)
        # torch reads a list that holds a tensor as a tuple.
        require(type(key) is not list or not any(map(_is_tensor, key)))
        return tuple(map(self._key_item, key if type(key) is tuple else [key]))

    def _key_item(self, item: Any) -> Any:
        if isinstance(item, Held):
            return Handle(item.name)
        if type(item) in (list, tuple):
            return Handle(f"list({self._trace.text(tuple(map(self.variables.position, item)))})")
        return self.variables.position(item)

    def _attribute(self, node: ast.expr, owner: Any, name: str) -> Any:
        if isinstance(owner, Held) and not issubclass(type(owner.value), torch.Tensor):
            return self.variables.stored(owner, name)
        owner = self.variables.bound(owner)
        if name in PROPERTIES:
            return self._extended(node, owner, lambda chain: getattr(chain, name))
        require(isinstance(owner, Operand) and name in ("shape", "ndim", "dtype", "device"))
        return getattr(owner, name)

    def _subscript(self, node: ast.expr, owner: Any, key: ast.expr) -> Any:
        if isinstance(owner, Held) and not isinstance(key, ast.Slice) and type(owner.value) in (*SEQUENCES, dict):
            return self.variables.element(owner, self.argument(key))
        owner = self.variables.bound(owner)
        if _is_tensor(owner):
            items = self.key(key)
            return self._extended(node, owner, lambda chain: chain._step("getitem", (items,)))
        at = self.argument(key)
        require(all(part is None or is_int(part) for part in _parts(at)))
        return (self.variables.unpacked(owner) if isinstance(owner, Held) or type(owner) is not tuple else owner)[at]

    def _extended(self, node: ast.expr, receiver: Any, extend: Callable[[_Collector], _Collector]) -> Any:
        require(_is_tensor(receiver))
        if isinstance(receiver, Computed):
            return Computed(self._as_written(node))
        return extend(_Collector(receiver if isinstance(receiver, Chain) else Chain(receiver))).chain

    def _call(self, node: ast.Call) -> Any:
        function, args, keywords = node.func, node.args, node.keywords
        if isinstance(function, ast.Attribute):
            owner = self.evaluate(function.value)
            if not (isinstance(owner, Held) and type(owner.value) is types.ModuleType):
                return self._method(node, self.variables.bound(owner), function.attr, args, keywords)
        callee = self.evaluate(function)
        require(isinstance(callee, Held) and self.variables.type_of(callee) in (types.BuiltinFunctionType, type))
        self._trace.guard(f"{callee.name} is {self._trace.reference(callee.value)}")
        if callee.value in MAKERS.values():
            return self._made(node, callee.value)
        if callee.value not in _FUNCTION_NAMES:
            return self._builtin(callee.value, self._items(args, self.argument))
        receiver, args, keywords = (args[0], args[1:], keywords) if args else (keywords[0].value, [], keywords[1:])
        source = self.variables.bound(self.evaluate(receiver))
        return self._method(node, source, _FUNCTION_NAMES[callee.value], args, keywords, is_function=True)

    def _method(
        self,
        node: ast.Call,
        receiver: Any,
        name: str,
        args: list[ast.expr],
        keywords: list[Any],
        is_function: bool = False,
    ) -> Any:
        argument = functools.partial(self.argument, may_nest=name in LOOKUP_OPS)
        values = self._items(args, argument)
        if name in QUERY_METHODS:
            require(isinstance(receiver, Operand) and len(values) <= (name == "size") and all(map(is_int, values)))
            answer = {"size": receiver.shape, "dim": receiver.ndim, "numel": receiver.numel}[name]
            return answer[values[0]] if values else answer
        require(name in METHODS)
        given = list(map(self._sizes, values))
        named = {keyword.arg: self._sizes(argument(keyword.value)) for keyword in keywords}
        signatures.check_call(name, is_function, given, named)
        return self._extended(node, receiver, lambda chain: getattr(chain, name)(*given, **named))

    def _sizes(self, value: Any) -> Any:
        """Chain methods read a list as they do a tuple."""
        if isinstance(value, (Held, list)) or type(value) is tuple:
            return tuple(map(self._sizes, self.variables.unpacked(value)))
        return value

    def _made(self, node: ast.Call, maker: Any) -> Any:
        """A new index, made from numbers."""
        values = self._items(node.args, self.argument)
        if maker is slice:
            require(not node.keywords)
            return slice(*map(self.variables.position, values))
        require(all(keyword.arg in ("dtype", "device") for keyword in node.keywords))
        values += [self.argument(keyword.value) for keyword in node.keywords]
        require(_is_inert(values))
        return (Handle if maker is range else Computed)(self._as_written(node))

    def _builtin(self, function: Any, values: list[Any]) -> Any:
        if function is len and len(values) == 1:
            (value,) = values
            if isinstance(value, Held) and type(value.value) is list:
                return self._trace.integer(f"len({value.name})", len(value.value), 0)
            return value.shape[0] if isinstance(value, Operand) else len(self.variables.unpacked(value))
        if function is int and len(values) == 1:
            require(is_int(number := self.variables.position(values[0])))
            return number
        require(function in (min, max) and len(values) == 2 and all(map(is_int, values)))
        return (minimum if function is min else maximum)(*values)

    def _binary(self, node: ast.BinOp, left: Any, right: Any) -> Any:
        left, right, kind = self.variables.bound(left), self.variables.bound(right), type(node.op)
        if kind is ast.Add and type(left) is tuple and type(right) is tuple:
            return left + right
        if not (is_int(left) and is_int(right)):
            return self._computed(node, [left, right])
        if kind in _DIVISIONS:
            require(right != 0)
            return _DIVISIONS[kind](left, right)
        require(kind in _ARITHMETIC)
        return _ARITHMETIC[kind](left, right)

    def _computed(self, node: ast.expr, operands: list[Any]) -> Computed:
        """Arithmetic on plain tensors and numbers has no effects either."""
        operands = list(map(self.variables.bound, operands))
        numbers = [each.value if isinstance(each, Held) else each for each in operands if not _is_tensor(each)]
        require(len(numbers) < len(operands) and all(type(number) in (int, Sym, float, bool) for number in numbers))
        return Computed(self._as_written(node))


def _parts(key: Any) -> tuple[Any, ...]:
    return (key.start, key.stop, key.step) if isinstance(key, slice) else (key,)
