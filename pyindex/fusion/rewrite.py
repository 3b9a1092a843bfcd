"""Turns each chain in a function into a call of a site.

    self.table[ids][:, n:]   ->   site(self.table, ids, n)

The call passes the values that Python computes before the first step, in Python's order. Later arguments must look
free of effects, or the chain is cut before them. Only their names are passed: the site reads attributes and does
arithmetic itself, once it knows from the types that this runs none of the user's code.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from pyindex import private
from pyindex.fusion.sites import CallSite, Origin
from pyindex.fusion.source import mangled
from pyindex.fusion.syntax import (
    Grammar,
    Link,
    gathers,
    is_worth_fusing,
    joined,
    may_copy,
    parameter,
    substituted,
)

#: The free variable through which a rewritten function reaches its `Helpers`.
HELPERS = "__pyindex__"
MAX_LINKS = 64
#: Larger arguments are not written out twice, which keeps nested chains from doubling the code at each level.
MAX_COPIED_NODES = 200


def _with_method(receiver: Any, name: str) -> Any:
    """Look a method up before its arguments run, as Python does, where that could matter."""
    if isinstance(receiver, torch.Tensor) or is_dynamo_compiling():
        return receiver
    return SimpleNamespace(**{name: getattr(receiver, name)})


def _without_helpers(names: Any) -> Any:
    """The result of `locals()`, `vars()` or `dir()` as it would be in the function as written."""
    if type(names) is dict:
        names.pop(HELPERS, None)
    elif type(names) is list and HELPERS in names:
        names.remove(HELPERS)
    return names


class Helpers:
    """All that a rewritten function needs beyond its own names. Its sites are attributes too."""

    def __init__(self) -> None:
        self.compiling = is_dynamo_compiling
        self.tensors = private.PLAIN_TYPES
        self.with_method = _with_method
        self.without_helpers = _without_helpers


def _code(text: str, **parts: ast.expr) -> Any:
    """An expression with no place in the file. `H` stands for the helpers, and other capitals for `parts`."""
    tree = ast.parse(text, mode="eval").body
    for node in ast.walk(tree):
        for field in node._attributes:
            delattr(node, field)
    return substituted(tree, lambda name: parts.get(name.id) or ast.Name(HELPERS, ast.Load()))


class _Call:
    """Collects the arguments of one call, and rewrites expressions in terms of the site's parameters."""

    def __init__(self, rewriter: Rewriter) -> None:
        self._rewriter = rewriter
        self._names: dict[str, ast.Name] = {}
        self.passed: list[ast.expr] = []

    def early(self, node: ast.expr) -> ast.expr:
        """Have the caller evaluate the expression."""
        if isinstance(node, ast.Starred):
            items = self.early(ast.copy_location(ast.Tuple([node], ast.Load()), node))
            return ast.copy_location(ast.Starred(items, ast.Load()), node)
        self.passed.append(self._rewriter.visit(node))
        return ast.copy_location(parameter(len(self.passed) - 1), node)

    def late(self, node: ast.expr) -> ast.expr:
        """Have the site evaluate the expression."""
        tree = substituted(node, self._name)
        for part in ast.walk(tree):
            if isinstance(part, ast.Attribute):
                part.attr = mangled(part.attr, self._rewriter.owner)
        return tree

    def _name(self, name: ast.Name) -> ast.expr:
        if name.id not in self._names:
            self._names[name.id] = parameter(len(self.passed))
            self.passed.append(name)
        return copy.copy(self._names[name.id])

    def first_link(self, link: Link) -> Link:
        """The first step's arguments are evaluated early, up to an index chain that nothing with effects follows."""
        atoms, is_plain = link.atoms(), self._rewriter.grammar.is_plain
        last_effect = max([0] + [at for at, atom in enumerate(atoms) if not is_plain(atom)])
        nested = (at for at in range(last_effect, len(atoms)) if self._is_index_chain(link, atoms[at]))
        turn = next(nested, len(atoms))
        changes = iter([self.early] * turn + [self._index_chain] + [self.late] * len(atoms))
        return link.changed(parameter(0), lambda atom: next(changes)(atom))

    def _is_index_chain(self, link: Link, atom: ast.expr) -> bool:
        takes_index = link.name in ("getitem", "index_select", "gather", "take_along_dim")
        return takes_index and any(map(may_copy, self._rewriter.chain(atom)))

    def _index_chain(self, node: ast.expr) -> ast.expr:
        receiver = parameter(len(self.passed))
        return joined(self.read(self._rewriter.chain(node)), receiver)

    def later_link(self, link: Link) -> Link:
        return self.function(link.changed(parameter(0), self.late))

    def function(self, link: Link) -> Link:
        if link.is_function:
            link.node.func = self.late(link.node.func)
        return link

    def read(self, links: list[Link]) -> list[Link]:
        """Pass the chain's receiver, then what its links need."""
        first, is_plain = links[0], self._rewriter.grammar.is_plain
        self.early(first.receiver)
        if not (first.name == "getitem" or first.is_function or all(map(is_plain, first.atoms()))):
            self.passed[-1] = _code("H.with_method(X, NAME)", X=self.passed[-1], NAME=ast.Constant(first.name))
        return [self.function(self.first_link(first)), *map(self.later_link, links[1:])]


class Rewriter(ast.NodeTransformer):
    def __init__(self, grammar: Grammar, owner: str | None, origin: Origin) -> None:
        self.grammar = grammar
        self.owner = owner
        self.helpers = Helpers()
        self.sites = 0
        self._origin = origin

    def chain(self, node: ast.expr) -> list[Link]:
        """The links that end in `node`, back to one whose arguments may have effects."""
        links: list[Link] = []
        while len(links) < MAX_LINKS and (link := self.grammar.link(node)):
            links.insert(0, link)
            if not all(map(self.grammar.is_made, link.atoms())):
                break
            node = link.receiver
        # A site is a little slower with an index that it makes itself, so it does that only to save a copy.
        for at in reversed(range(len(links))):
            if not (any(map(may_copy, links[:at])) or all(map(self.grammar.is_plain, links[at].atoms()))):
                return links[at:]
        return links

    def _visit_chain(self, node: ast.expr) -> Any:
        links = self.chain(node)
        if not is_worth_fusing(links):
            return self.generic_visit(node)
        test = self._quick_test(links)
        call = _Call(self)
        steps = call.read(links)
        fused = self._site_call(steps, None, call, node)
        if test is None or sum(1 for value in call.passed for _ in ast.walk(value)) > MAX_COPIED_NODES:
            return fused
        values = {parameter(number).id: value for number, value in enumerate(call.passed)}
        written = substituted(joined(steps, parameter(0)), lambda name: copy.deepcopy(values[name.id]))
        return ast.copy_location(ast.IfExp(test, written, fused), node)

    visit_Subscript = visit_Attribute = _visit_chain

    def visit_Call(self, node: ast.Call) -> Any:
        if isinstance(node.func, ast.Name) and node.func.id in ("locals", "vars", "dir") and not node.args:
            return ast.copy_location(_code("H.without_helpers(X)", X=node), node)
        return self._visit_chain(node)

    def visit_Assign(self, node: ast.Assign) -> Any:
        target = node.targets[0]
        store = Link("getitem", target)
        if len(node.targets) > 1 or not isinstance(target, ast.Subscript):
            return self.generic_visit(node)
        if not (self.grammar.may_be_tensor_subscript(target) and gathers(store)):
            return self.generic_visit(node)
        test, written = self._quick_test([store]), copy.deepcopy(node)
        call, links = _Call(self), self.chain(node.value)
        if is_worth_fusing(links) and self._is_simple(target):
            links = call.read(links)
            store = store.changed(call.late(target.value), call.late)
        else:
            links = []
            call.early(node.value)
            receiver = call.early(target.value)
            store = call.first_link(store).changed(receiver)
        fused = ast.copy_location(ast.Expr(self._site_call(links, store, call, target)), node)
        if test is None:
            return fused
        return ast.copy_location(ast.If(test, [self.generic_visit(written)], [fused]), node)  # type: ignore[list-item]

    def _is_simple(self, target: ast.Subscript) -> bool:
        """Whether a site may evaluate the target of an assignment, which lets it read the value in the same kernel."""
        return self.grammar.is_plain(target) and not is_worth_fusing(self.chain(target.value))

    def _quick_test(self, links: list[Link]) -> ast.expr | None:
        """A test, far cheaper than a call, that is true of most subscripts with nothing to fuse."""
        copying = [link for link in links if may_copy(link)]
        if any(link.name != "getitem" for link in copying):
            return None
        tests = []
        if names := self.grammar.integer_names([item for link in copying for item in link.open_items()]):
            each = [_code("X.__class__ is (0).__class__", X=ast.Name(name, ast.Load())) for name in names]
            tests.append(_all(ast.And, each))
        receiver = links[0].receiver
        if len(links) == 1 and isinstance(receiver, ast.Name) and receiver.id not in self.grammar.volatile:
            tests.append(_code("X.__class__ not in H.tensors", X=copy.copy(receiver)))
        return _all(ast.Or, tests) if tests else None

    def _site_call(self, links: list[Link], store: Link | None, call: _Call, place: ast.expr) -> ast.expr:
        name = f"site{self.sites}"
        self.sites += 1
        setattr(self.helpers, name, CallSite(links, store, len(call.passed), self._origin))
        callee = _code(f"H.{name}.written if H.compiling() else H.{name}.run")
        return ast.copy_location(ast.Call(callee, call.passed, []), place)

    def _visit_function(self, node: Any) -> Any:
        """Only the body: a signature's defaults and annotations have been evaluated, or may be kept as text."""
        node.body = self.visit(node.body) if isinstance(node, ast.Lambda) else list(map(self.visit, node.body))
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_Lambda = _visit_function

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        node.value = node.value and self.visit(node.value)
        return node

    def _leave(self, node: ast.AST) -> Any:
        return node

    visit_ClassDef = visit_TypeAlias = _leave


def _all(operator: Callable[[], ast.boolop], tests: list[ast.expr]) -> ast.expr:
    return tests[0] if len(tests) == 1 else ast.BoolOp(operator(), tests)
