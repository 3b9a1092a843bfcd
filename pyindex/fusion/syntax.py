"""Chains as syntax: their links, their arguments, and what can be told of them before they run."""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from pyindex.parse.methods import CHAIN_METHODS, LOOKUP_OPS

PROPERTIES = frozenset(("T", "mT"))
METHODS = CHAIN_METHODS - PROPERTIES
#: The functions that are chain methods by another spelling, such as `torch.gather`.
FUNCTIONS = {name: function for name in METHODS if callable(function := getattr(torch, name, None))}
#: Calls that only read metadata or numbers.
QUERY_METHODS = frozenset(("size", "dim", "numel"))
QUERY_FUNCTIONS: dict[str, Callable[..., Any]] = {"len": len, "min": min, "max": max, "int": int}
#: Calls that make an index from numbers.
MAKERS: dict[str, Any] = {"arange": torch.arange, "tensor": torch.tensor, "range": range, "slice": slice}

_GATHERS = frozenset((*LOOKUP_OPS, "flip", "roll", "repeat", "repeat_interleave"))
_VIEWS = PROPERTIES | {
    *("getitem", "narrow", "select", "squeeze", "unsqueeze", "expand", "expand_as", "broadcast_to", "permute"),
    *("transpose", "movedim", "t", "diagonal", "unfold", "view", "unflatten"),
}
_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Tuple, ast.List, ast.Slice, ast.Starred, ast.keyword)
_PLAIN_NODES = (*_OPERATIONS, ast.Constant, ast.Attribute, ast.Subscript)
_MARKERS = (ast.expr_context, ast.operator, ast.unaryop, ast.cmpop)


class Link(NamedTuple):
    """One step of a chain. `is_function` tells `torch.flip(x, dims)` from `x.flip(dims)`."""

    name: str
    node: Any
    is_function: bool = False

    @property
    def receiver(self) -> ast.expr:
        if self.is_function:
            return self.node.args[0] if self.node.args else self.node.keywords[0].value
        return getattr(self.node, "func", self.node).value

    def changed(self, receiver: ast.expr, change: Callable[[ast.expr], ast.expr] = lambda atom: atom) -> Link:
        """This link on another receiver, with `change` applied to each atom of its arguments in Python's order."""
        node = copy.copy(self.node)
        if not isinstance(node, ast.Call):
            node.value = receiver
            if isinstance(node, ast.Subscript):
                node.slice = map_atoms(node.slice, change)
            return self._replace(node=node)
        given = [*node.args, *[keyword.value for keyword in node.keywords]]
        values = [receiver] * self.is_function + [map_atoms(value, change) for value in given[self.is_function :]]
        if not self.is_function:
            node.func = copy.copy(node.func)
            node.func.value = receiver  # type: ignore[attr-defined]
        node.args, named = values[: len(node.args)], values[len(node.args) :]
        node.keywords = [ast.keyword(keyword.arg, value) for keyword, value in zip(node.keywords, named, strict=True)]
        return self._replace(node=node)

    def atoms(self) -> list[ast.expr]:
        found: list[ast.expr] = []

        def note(atom: ast.expr) -> ast.expr:
            found.append(atom)
            return atom

        self.changed(self.receiver, note)
        return found

    def open_items(self) -> list[ast.expr]:
        """The items of a subscript that might be index tensors."""
        if self.name != "getitem":
            return []
        items = self.node.slice.elts if isinstance(self.node.slice, ast.Tuple) else [self.node.slice]
        return [item for item in items if not (isinstance(item, ast.Slice) or is_literal(item))]


def map_atoms(node: ast.expr, change: Callable[[ast.expr], ast.expr]) -> ast.expr:
    """Rebuild tuples and slices with `change` applied to everything in them but literals."""
    if is_literal(node):
        return node
    if isinstance(node, ast.Tuple):
        return ast.copy_location(ast.Tuple([map_atoms(item, change) for item in node.elts], ast.Load()), node)
    if isinstance(node, ast.Slice):
        bounds = [bound and map_atoms(bound, change) for bound in (node.lower, node.upper, node.step)]
        return ast.copy_location(ast.Slice(*bounds), node)
    return change(node)


def is_literal(node: ast.expr) -> bool:
    return isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant)


def gathers(link: Link) -> bool:
    return link.name in _GATHERS or bool(link.open_items())


def may_copy(link: Link) -> bool:
    return link.name not in _VIEWS or gathers(link)


def is_worth_fusing(links: list[Link]) -> bool:
    """Views need no kernel, and a lone cast or `contiguous()` is one kernel already."""
    return any(map(gathers, links)) or (len(links) > 1 and any(map(may_copy, links)))


def joined(links: Iterable[Link], receiver: ast.expr) -> ast.expr:
    for link in links:
        receiver = link.changed(receiver).node
    return receiver


def substituted[Node: ast.AST](tree: Node, replace: Callable[[ast.Name], ast.expr]) -> Node:
    """A copy of a tree that binds no names, with each name replaced."""

    class Substitute(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return ast.copy_location(replace(node), node)

    return Substitute().visit(copy.deepcopy(tree))


def parameter(number: int) -> ast.Name:
    """A site's argument, by the name that its host functions use too."""
    return ast.Name(f"a{number}", ast.Load())


def _nodes(tree: ast.AST) -> Iterator[ast.AST]:
    return (node for node in ast.walk(tree) if not isinstance(node, _MARKERS))


class Grammar(NamedTuple):
    """What one function's names mean.

    `aliases` maps a name to "torch" or to the torch function that it stands for. `volatile` holds the names that
    something could rebind in the middle of an expression.
    """

    aliases: Mapping[str, str]
    volatile: frozenset[str]

    def link(self, node: ast.AST) -> Link | None:
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
            return Link("getitem", node) if self.may_be_tensor_subscript(node) else None
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load) and node.attr in PROPERTIES:
            return Link(node.attr, node)
        if not isinstance(node, ast.Call) or any(keyword.arg is None for keyword in node.keywords):
            return None
        name = self._function_name(node.func)
        if name is None:
            is_method = isinstance(node.func, ast.Attribute) and node.func.attr in METHODS
            return Link(node.func.attr, node) if is_method else None  # type: ignore[attr-defined]
        first = node.args[0] if node.args else node.keywords[0].arg if node.keywords else None
        has_receiver = first == "input" or (bool(node.args) and not isinstance(first, ast.Starred))
        return Link(name, node, is_function=True) if name in FUNCTIONS and has_receiver else None

    def may_be_tensor_subscript(self, node: ast.Subscript) -> bool:
        by_text = isinstance(node.slice, ast.JoinedStr) or isinstance(getattr(node.slice, "value", None), str)
        return not by_text and not (isinstance(node.value, ast.Attribute) and node.value.attr == "shape")

    def _function_name(self, function: ast.expr) -> str | None:
        match function:
            case ast.Name(name) if self.aliases.get(name, "torch") != "torch":
                return self.aliases[name]
            case ast.Attribute(ast.Name(module), name) if self.aliases.get(module) == "torch":
                return name
        return None

    def is_plain(self, tree: ast.AST) -> bool:
        """Whether the expression has no effects if its values are of the types that a site knows."""
        return all(map(self._is_plain_node, _nodes(tree)))

    def is_made(self, tree: ast.AST) -> bool:
        """`is_plain`, but it may also make indices, as `torch.arange(n)` does."""
        return all(self._is_plain_node(node) or self._is_maker(node) for node in _nodes(tree))

    def _is_maker(self, node: ast.AST) -> bool:
        if not isinstance(node, ast.Call) or any(keyword.arg is None for keyword in node.keywords):
            return False
        return (self._function_name(node.func) or getattr(node.func, "id", None)) in MAKERS

    def _is_plain_node(self, node: ast.AST) -> bool:
        match node:
            case ast.Name(name):
                return name not in self.volatile
            case ast.Call(ast.Name(name), _, []) if name in QUERY_FUNCTIONS:
                return True
            case ast.Call(ast.Attribute(_, name), _, []) if name in QUERY_METHODS:
                return True
        return isinstance(node, _PLAIN_NODES) or self.link(node) is not None

    def integer_names(self, items: list[ast.expr]) -> list[str] | None:
        """Names such that no item is a tensor if all of them are ints."""
        nodes = [node for item in items for node in _nodes(item)]
        arithmetic = all(isinstance(node, (ast.Name, ast.Constant, ast.BinOp, ast.UnaryOp)) for node in nodes)
        names = sorted({node.id for node in nodes if isinstance(node, ast.Name)})
        return names if arithmetic and self.volatile.isdisjoint(names) else None
