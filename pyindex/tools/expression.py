"""Parses a typed indexing expression, and builds functions that compute it.

The text is never run. Its syntax tree is printed afresh from a fixed vocabulary of subscripts, chain methods, ints and
dtypes, with numbered arguments in place of its names.
"""

from __future__ import annotations

import ast
import difflib
import inspect
import itertools
import linecache
from collections.abc import Callable, Collection
from typing import Any

import torch

from pyindex.parse.methods import CHAIN_METHODS, ChainMethods
from pyindex.views import view

_PROPERTIES = ("T", "mT", "oindex", "vindex")
_METHODS = sorted(CHAIN_METHODS - {*_PROPERTIES})
_COPYING = {"index_select", "gather", "take_along_dim", "flip", "roll", "repeat", "repeat_interleave", "contiguous"}
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "%"}
_serial = itertools.count()


class UsageError(ValueError):
    """A mistake in what was typed. Its message shows the right form."""


class Expression:
    """A read such as `x[i][:, j]`, or an assignment. Its functions take the values of `names`, in that order."""

    def __init__(self, text: str) -> None:
        self.text = text.strip()
        printer = _Printer()
        try:
            self._statement = _statement(self.text)
            self._eager = printer.statement(self._statement)
        except (RecursionError, MemoryError):
            raise UsageError("the expression is nested too deeply") from None
        #: In order of first use, so the source comes first.
        self.names = tuple(printer.names)
        #: The names that stand where only a number can.
        self.numbers = frozenset(printer.numbers)
        self.writes = not isinstance(self._statement, ast.Expr)

    def eager(self) -> Callable[..., Any]:
        """The expression in plain torch. Each call gives a new function, which no compiler has seen."""
        return self._function(self._eager)

    def through_view(self, tensors: Collection[str]) -> Callable[..., Any]:
        """The expression as one would write it with `px.view`, given which names are tensors."""
        return self._function(_Printer(tensors).statement(self._statement))

    def _function(self, body: str) -> Callable[..., Any]:
        source = f"def expression({', '.join(f'a{at}' for at in range(len(self.names)))}):\n    {body}\n"
        # `px.fuse` reads a function's source through linecache.
        filename = f"<pyindex expression {next(_serial)}>"
        linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
        scope: dict[str, Any] = {"__name__": __name__, "torch": torch, "view": view}
        exec(compile(source, filename, "exec"), scope)
        return scope["expression"]


def _statement(text: str) -> ast.stmt:
    try:
        statements = ast.parse(text).body
    except (SyntaxError, ValueError) as error:
        reason = getattr(error, "msg", error)
        raise UsageError(f"cannot parse {text!r}: {reason}. An expression looks like 'x[i][:, j]'") from None
    if len(statements) != 1:
        raise UsageError("give one expression, such as 'x[i][:, j]'")
    return statements[0]


def _refusal(node: ast.AST) -> UsageError:
    if isinstance(node, ast.Compare) or isinstance(getattr(node, "op", None), (ast.Invert, ast.BitAnd, ast.BitOr)):
        return UsageError(
            f"{ast.unparse(node)!r} cannot be computed here: name the mask, as in 'x[m]' 'm=bool[64]:30%'"
        )
    return UsageError(
        f"{ast.unparse(node)!r} is not an indexing expression. Use names, subscripts, chain methods and ints, "
        "as in 'x[i][:, a:a + 4].flip(0)'"
    )


def _keywords(method: str) -> Collection[str]:
    return {"dtype", "memory_format", *inspect.signature(getattr(ChainMethods, method)).parameters}


class _Printer:
    """Prints a syntax tree as Python source, and refuses all else. Given `tensors`, chains start with `view`."""

    def __init__(self, tensors: Collection[str] = ()) -> None:
        self.tensors = tensors
        self.names: dict[str, str] = {}
        self.numbers: set[str] = set()

    def statement(self, node: ast.stmt) -> str:
        lazy = bool(self.tensors)
        match node:
            case ast.Expr(value):
                return f"return {self.chain(value, lazy)}{'.get()' * lazy}"
            case ast.Assign([ast.Subscript() as target], value):
                return f"{self.chain(target, lazy)} = {self.assigned(value)}"
            case ast.AugAssign(ast.Subscript() as target, ast.Add(), value):
                return f"{self.chain(target, lazy)} += {self.assigned(value)}"
        raise _refusal(node)

    def assigned(self, node: ast.expr) -> str:
        """A lazy copy of the target is refused as a value, so it is read first."""
        source = next(iter(self.names))
        rereads = any(isinstance(each, ast.Name) and each.id == source for each in ast.walk(node))
        return self.argument(node) + ".get()" * (rereads and self.copies(node))

    def name(self, name: str) -> str:
        return self.names.setdefault(name, f"a{len(self.names)}")

    def chain(self, node: ast.expr, lazy: bool) -> str:
        match node:
            case ast.Name(name):
                return f"view({self.name(name)})" if lazy else self.name(name)
            case ast.Subscript(base, key):
                return f"{self.chain(base, lazy)}[{self.key(key)}]"
            case ast.Attribute(base, name) if name in _PROPERTIES:
                return f"{self.chain(base, lazy)}.{name}"
            case ast.Call(ast.Attribute(ast.Name("px" | "pyindex"), "view"), [base], []) | ast.Call(
                ast.Attribute(base, "get"), [], []
            ):
                return self.chain(base, lazy)
            case ast.Call(ast.Attribute(ast.Name("torch"), name), [base, *args], keywords) | ast.Call(
                ast.Attribute(base, name), args, keywords
            ):
                return f"{self.chain(base, lazy)}.{self.call(name, args, keywords)}"
        raise _refusal(node)

    def call(self, method: str, args: list[ast.expr], keywords: list[ast.keyword]) -> str:
        if method not in _METHODS:
            close = difflib.get_close_matches(method, _METHODS, n=1, cutoff=0.75)
            hint = f"Did you mean {close[0]}()?" if close else f"They are {', '.join(_METHODS)}"
            raise UsageError(f"{method}() is not a chain method. {hint}")
        for keyword in keywords:
            if keyword.arg not in _keywords(method):
                raise UsageError(f"{method}() takes no argument {ast.unparse(keyword)!r}")
        if len({keyword.arg for keyword in keywords}) < len(keywords):
            raise UsageError(f"{method}() is given an argument twice")
        texts = [*map(self.argument, args), *(f"{each.arg}={self.argument(each.value)}" for each in keywords)]
        return f"{method}({', '.join(texts)})"

    def key(self, node: ast.expr) -> str:
        match node:
            case ast.Tuple(items) if items:
                return "".join(f"{self.item(item)}, " for item in items)
        return self.item(node)

    def item(self, node: ast.expr) -> str:
        match node:
            case ast.Slice(start, stop, step):
                return ":".join("" if bound is None else self.number(bound) for bound in (start, stop, step))
        return self.argument(node)

    def argument(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(value) if value is ... or type(value) in (bool, float):
                return "..." if value is ... else repr(value).replace("inf", "torch.inf")
            case ast.Tuple(items):
                return f"({''.join(f'{self.argument(item)}, ' for item in items)})"
            case ast.List(items):
                return f"[{', '.join(map(self.argument, items))}]"
            case ast.Attribute(ast.Name("torch"), name):
                if not isinstance(vars(torch).get(name), (torch.dtype, torch.memory_format)):
                    raise UsageError(f"torch.{name} is not a dtype or a memory format")
                return str(vars(torch)[name])
            case ast.Constant() | ast.UnaryOp() | ast.BinOp():
                return self.number(node)
        return self.size(node) or self.chain(node, self.copies(node))

    def number(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(value) if value is None or type(value) is int:
                return repr(value)
            case ast.Name(name):
                self.numbers.add(name)
                return self.name(name)
            case ast.UnaryOp(ast.USub(), ast.Constant(float()) as operand):
                return f"(-{self.argument(operand)})"
            case ast.UnaryOp(ast.USub(), operand):
                return f"(-{self.number(operand)})"
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return f"({self.number(left)} {_OPERATORS[type(operator)]} {self.number(right)})"
        if size := self.size(node):
            return size
        raise _refusal(node)

    def size(self, node: ast.expr) -> str | None:
        match node:
            case ast.Call(ast.Name("len"), [base], []):
                return f"{self.chain(base, False)}.shape[0]"
            case ast.Subscript(ast.Attribute(base, "shape"), dim) | ast.Call(ast.Attribute(base, "size"), [dim], []):
                return f"{self.chain(base, False)}.shape[{self.number(dim)}]"
            case ast.Attribute(base, "shape"):
                return f"{self.chain(base, False)}.shape"
        return None

    def copies(self, node: ast.expr) -> bool:
        """Whether a chain inside the expression moves data, which is when a user would make it a View too."""
        parts = list(ast.walk(node))
        tensors = sum(isinstance(part, ast.Name) and part.id in self.tensors for part in parts)
        return tensors > 1 or (tensors == 1 and any(getattr(part, "attr", "") in _COPYING for part in parts))
