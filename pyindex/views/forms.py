"""A View is a form and its leaves: the chain's structure, which many Views share, and its own ints and tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakValueDictionary

import torch

from pyindex.host.operand import Operand, map_leaves
from pyindex.host.site import Cache, Site, binding
from pyindex.host.sym import Sym
from pyindex.host.trace import Constant
from pyindex.parse.chain import Chain, Policy, Step, unlinked
from pyindex.plan.values import Scalar
from pyindex.run import read, write


class Blank(Constant):
    """A step with `Blank` in place of each of its leaves."""

    __slots__ = ("__weakref__", "step")

    def __init__(self, step: Step) -> None:
        self.step = step


#: Blanks by their spelling, since slices cannot be hashed.
_blanks: WeakValueDictionary[str, Blank] = WeakValueDictionary()


def blanked(step: Step) -> tuple[Blank, tuple[Any, ...]]:
    """A bound step as the one `Blank` of its structure, and its leaves."""
    leaves: list[Any] = []

    def blank(leaf: Any) -> Any:
        if not isinstance(leaf, (Sym, Operand)):
            return leaf
        leaves.append(leaf)
        return Blank

    emptied = map_leaves(step, blank)
    return _blanks.setdefault(repr(emptied), Blank(emptied)), tuple(leaves)


class Form(Constant):
    """Its sites take leaves, the source first, so their host functions need not test the structure."""

    __slots__ = ("policy", "read", "read_into", "steps", "write")

    def __init__(self, policy: Policy, steps: Any) -> None:
        self.policy = policy
        #: A linked list of blank steps.
        self.steps = steps
        self.read = _site(read.plan_read, read.delegate, lambda leaves: (self.chain(leaves),))
        self.read_into = _site(read.plan_read_into, read.read_then_copy, lambda leaves, out: (self.chain(leaves), out))
        self.write = _site(write.plan_write, write.delegate, self._write_arguments)

    def chain(self, leaves: Sequence[Any]) -> Chain:
        rest = iter(leaves[1:])
        steps = map_leaves(unlinked(self.steps), lambda leaf: next(rest) if leaf is Blank else leaf)
        return Chain(leaves[0], steps, self.policy)

    def _write_arguments(self, leaves: Any, form: Form | None, value: Any, reduce: str | None) -> tuple[Any, ...]:
        """The value is the leaves of another form, a tensor or a scalar."""
        words = form.chain(value) if form else value if isinstance(value, Scalar) else Chain(value)
        return self.chain(leaves), words, reduce


def _site(plan: Callable[..., Any], slow: Callable[..., Any], arguments: Callable[..., tuple[Any, ...]]) -> Site:
    return Site(binding(lambda trace, *args: plan(trace, *arguments(*args))), lambda *args: slow(*arguments(*args)))


def _form(key: tuple[Form, Blank] | tuple[Policy, torch.dtype, int]) -> Form:
    if len(key) == 3:
        return Form(key[0], None)
    return Form(key[0].policy, (key[0].steps, key[1].step))


#: `forms[policy, dtype, ndim]` is the form of a chain with no steps, and `forms[form, blank]` has one step more.
forms = Cache(_form)
