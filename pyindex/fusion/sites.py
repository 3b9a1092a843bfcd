"""One chain in the user's code, with the host functions that run it."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from pyindex import private
from pyindex.errors import OutOfRangeError
from pyindex.fusion import exact, resolving
from pyindex.fusion.arguments import CANNOT_FUSE, Computed, Evaluator
from pyindex.fusion.source import compile_first, define
from pyindex.fusion.syntax import Link, joined, may_copy, parameter
from pyindex.fusion.variables import Held, Variables, require
from pyindex.host.operand import Operand
from pyindex.host.site import Site, binding
from pyindex.host.trace import Handle, Trace, UnplannableError
from pyindex.parse.chain import Chain
from pyindex.plan.values import Scalar


class Origin(NamedTuple):
    """Where the code came from, for tracebacks and warnings."""

    filename: str
    function: str
    module: str


class TransparentMode(TorchFunctionMode):
    """A function mode that need not see the steps of a chain."""


def _is_watched() -> bool:
    return not all(isinstance(mode, TransparentMode) for mode in private.function_modes())


class CallSite(Site):
    """Applies `links` to the first of `count` arguments, and returns the result or assigns it to `store`.

    In each link the receiver is the first argument. `run` fuses the longest run of links that it safely can, and
    leaves what follows to another site. `written` is the code as the user wrote it.
    """

    __slots__ = ("_count", "_links", "_origin", "_parts", "_store", "written")

    def __init__(self, links: Sequence[Link], store: Link | None, count: int, origin: Origin) -> None:
        self._links = links
        self._store = store
        self._count = count
        self._origin = origin
        self._parts: dict[tuple[int, bool], CallSite] = {}
        value = joined(links, parameter(0))
        if store is None:
            self.written = self._function(ast.copy_location(ast.Return(value), value))
        else:
            self.written = self._function(ast.copy_location(ast.Assign([store.node], value), store.node))
        super().__init__(self._plan_call, self.written)

    def __reduce__(self) -> Any:
        return CallSite, (self._links, self._store, self._count, self._origin)

    def _function(self, statement: ast.stmt) -> Callable[..., Any]:
        names = [parameter(number).id for number in range(self._count)]
        code = compile_first(define(self._origin.function, names, [statement]), self._origin.filename)
        return FunctionType(code, {"__name__": self._origin.module, "__builtins__": vars(builtins)})

    def _call_text(self, callee: str, receiver: str = "a0") -> str:
        return f"{callee}({', '.join([receiver, *[parameter(at).id for at in range(1, self._count)]])})"

    def _as_written(self, trace: Trace, node: ast.expr) -> str:
        return self._call_text(trace.reference(self._function(ast.copy_location(ast.Return(node), node))))

    def _run_part(self, trace: Trace, start: int, stores: bool, receiver: str) -> str:
        """Host code that runs the links from `start` on, through a site of their own."""
        if (start, stores) not in self._parts:
            store = self._store if stores else None
            self._parts[start, stores] = CallSite(self._links[start:], store, self._count, self._origin)
        return self._call_text(f"{trace.reference(self._parts[start, stores])}.run", receiver)

    def _plan_call(self, trace: Trace, *args: Any) -> Any:
        if trace.ask(private.function_mode_active) and trace.ask(_is_watched):
            raise UnplannableError
        evaluator = Evaluator(trace, args, lambda node: self._as_written(trace, node))
        done = self._follow(trace, evaluator, args[0])
        if self._store is not None and done == len(self._links):
            return self._plan_assignment(trace, evaluator, self._store)
        if not (done or self._store or any(map(may_copy, self._links[1:]))):
            raise UnplannableError
        count = max(done, 1)
        result = Handle(self._as_written(trace, joined(self._links[:count], parameter(0))))
        if done:
            chain = evaluator.names["a0"]
            result = trace.attempt(lambda: _plan_read(trace, chain), OutOfRangeError, result.text)
        if self._store is None and count == len(self._links):
            return result
        return Handle(self._run_part(trace, count, True, result.text))

    def _follow(self, trace: Trace, evaluator: Evaluator, receiver: Any) -> int:
        """Extend the chain link by link, and count the links that it took."""
        if self._links and type(receiver) not in private.PLAIN_TYPES:
            trace.guard(f"type(a0) not in {trace.reference(private.PLAIN_TYPES)}")
            return 0
        for done, link in enumerate(self._links):
            try:
                chain = evaluator.evaluate(link.node)
            except CANNOT_FUSE:
                return done
            evaluator.names["a0"] = chain
        return len(self._links)

    def _plan_assignment(self, trace: Trace, evaluator: Evaluator, store: Link) -> None:
        """One kernel that reads and writes or, failing that, the read and then the write."""
        if self._links:
            apart = self._run_part(trace, len(self._links), True, self._run_part(trace, 0, False, "a0"))
        else:
            apart = self._call_text(trace.reference(self.written))
        try:
            target = evaluator.variables.bound(evaluator.evaluate(store.receiver))
            require(isinstance(target, Operand))
            chain = Chain(target, (("getitem", (evaluator.key(store.node.slice),)),))
            words = _words(trace, evaluator.variables, evaluator.names["a0"], target.dtype)
        except CANNOT_FUSE:
            return trace.act(apart)
        trace.attempt(lambda: _plan_write(trace, chain, words), OutOfRangeError, apart)


def _words(trace: Trace, variables: Variables, value: Any, dtype: torch.dtype) -> Chain | Scalar:
    """The value of a write."""
    if isinstance(value, Held) and variables.type_of(value) in (bool, int, float):
        name = trace.variable(f"{trace.reference(exact.scalar)}({value.name}, {trace.text(dtype)})")
        value = trace.bind(name, exact.scalar(value.value, dtype))
    value = variables.bound(value)
    require(isinstance(value, (Operand, Chain, Scalar)) and not exact.contains(value, Handle))
    return Chain(value) if isinstance(value, Operand) else value


def _plan_write(trace: Trace, chain: Chain, words: Chain | Scalar) -> Any:
    return _plan_either(trace, exact.plan_write, resolving.resolve_and_write, chain, words)


def _plan_read(trace: Trace, chain: Chain) -> Any:
    if exact.contains(chain, Computed):
        # Most computed tensors are plain indices, with nothing to resolve.
        site = Site(binding(exact.plan_read), resolving.resolve_and_read)
        return trace.evaluate(f"{trace.reference(site)}.run({trace.text(chain)})")
    return _plan_either(trace, exact.plan_read, resolving.resolve_and_read, chain)


def _plan_either(trace: Trace, plan: Callable[..., Any], resolve_and_run: Callable[..., Any], *parts: Any) -> Any:
    if not exact.contains(parts, Handle):
        try:
            return plan(trace, *parts)
        except UnplannableError:
            pass
    return trace.call(resolve_and_run, *parts)
