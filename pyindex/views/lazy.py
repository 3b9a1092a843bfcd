"""The usual View: it plans each step as it comes, and moves data only in `get` and `put`."""

from __future__ import annotations

from typing import Any

import torch

from pyindex import private
from pyindex.errors import StaleViewError, step_place
from pyindex.host.operand import leaves
from pyindex.parse.chain import MAX_RANK, Chain, Policy
from pyindex.parse.resolve import Resolver
from pyindex.plan import values
from pyindex.plan.steps import USER_ERRORS
from pyindex.run import sharded
from pyindex.run.masks import true_positions
from pyindex.views.forms import Form, forms
from pyindex.views.replayed import ReplayedView
from pyindex.views.stepping import steps
from pyindex.views.view import View, as_value, fills_a_mask

_new = object.__new__
_version, _writes = private.version, private.writes


class LazyView(View):
    __slots__ = ("_copied", "_form", "_leaves", "_origin", "_stamps", "_strides")
    _form: Form
    _leaves: tuple[Any, ...]
    #: The strides that eager torch's result would have.
    _strides: tuple[int, ...]
    #: The source's shape, strides, dtype and address when the chain began.
    _origin: tuple[Any, ...]
    #: The source's version when eager torch would first have copied, or `None` if it would not have yet.
    _copied: int | None
    #: Each index tensor with its version, address, shape and dtype.
    _stamps: tuple[Any, ...]

    def _step(self, op: str, args: tuple[Any, ...], resolved: bool = False) -> Any:
        shape = self._shape
        first = args[0] if args else None
        key = (op, len(shape), *map(type, first)) if type(first) is tuple else (op, len(shape), type(first), 0)
        try:
            planned = steps[key].run(shape, self._strides, self._dtype, self._device, self._policy, args)
        except USER_ERRORS as error:
            # Until a mask or a list is resolved, the planner may misjudge it.
            if resolved:
                raise self._placed(error, op) from None
            planned = None
        if planned is None:
            return self._step_slowly(op, args, resolved)
        view = _new(LazyView)
        view._shape, view._strides, view._dtype, copies, blank, added, stamps = planned
        view._source = source = self._source
        view._device = self._device
        view._policy = self._policy
        view._origin = self._origin
        view._form = forms[self._form, blank]
        view._leaves = self._leaves + added
        view._stamps = self._stamps + stamps
        view._copied = _version(source) if copies and self._copied is None else self._copied
        return view

    def _chain(self) -> Chain:
        return self._form.chain(self._leaves)

    def __reduce__(self) -> tuple[Any, ...]:
        self._check_fresh(self._copied)
        return _rebuilt, (self._chain(),)

    def _placed(self, error: Exception, op: str) -> Exception:
        error.args = (f"{error}{step_place(len(self._chain().steps) + 1, op)}",)
        return error

    def _step_slowly(self, op: str, args: tuple[Any, ...], resolved: bool) -> View:
        args = sharded.unwrapped(args) if sharded.is_dtensor(self._source) else args
        if resolved or any(map(_needs_replay, leaves(args, (torch.Tensor, ReplayedView)))):
            self._check_fresh(self._copied)
            return ReplayedView.of(self._chain())._step(op, args, resolved)
        try:
            args = Resolver(self._device, true_positions).step(op, args)
        except USER_ERRORS as error:
            raise self._placed(error, op) from None
        return self._step(op, args, resolved=True)

    def _check_fresh(self, copied: int | None) -> None:
        source = self._source
        shape, strides, dtype, address = self._origin
        if source.shape != shape or source.stride() != strides or source.dtype is not dtype:
            raise _stale("source was resized or replaced")
        if (address and source.data_ptr() != address) or (
            copied is not None and copied != -1 and _writes(source) != copied
        ):
            raise _stale("source was changed")
        for index, version, address, shape, dtype in self._stamps:
            if index.data_ptr() != address or index.shape != shape or index.dtype is not dtype:
                raise _stale("index was resized or replaced")
            if version != -1 and _writes(index) != version:
                raise _stale("index was changed")

    def _as_index(self, device: torch.device) -> Chain | torch.Tensor:
        self._check_fresh(self._copied)
        chain = self._chain()
        dtypes = {chain.source.dtype, *(args[0] for op, args in chain.steps if op == "to")}
        fuses = device == self._device and private.is_plain(chain.source) and not chain.source.is_neg()
        return chain if fuses and dtypes <= values.CASTABLE else self.get()

    def get(self, out: torch.Tensor | None = None) -> torch.Tensor:
        self._check_fresh(self._copied)
        if out is None:
            return self._form.read.run(self._leaves)
        self._check_out(out)
        return self._form.read_into.run(self._leaves, out)

    def put(self, value: Any, *, reduce: str | None = None) -> None:
        self._check_fresh(None)
        if reduce is not None and type(reduce) is not str:
            raise TypeError(f"reduce must be a string, not {type(reduce).__name__}")
        self._form.write.run(self._leaves, *self._words(as_value(value)), reduce)

    def _words(self, value: Any) -> tuple[Form | None, Any]:
        if isinstance(value, torch.Tensor):
            return None, value
        if not isinstance(value, LazyView):
            return None, value.get() if isinstance(value, View) else values.scalar(value, self._source.dtype)
        value._check_fresh(value._copied)
        if value._copied is not None and _same_storage(value._source, self._source):
            raise StaleViewError(
                "the value is a lazy copy of the tensor being written, which a later write could not rely on: "
                "call get() on it first"
            )
        return value._form, value._leaves

    def _assign(self, op: str, key: Any, value: Any) -> None:
        if op == "getitem" and fills_a_mask(key, value) and not getattr(value, "requires_grad", False):
            view = self._step(op, (Resolver(self._device, None).key(key, op),), resolved=True)
        else:
            view = self._step(op, (key,))
        view.put(value)


def start(source: torch.Tensor, policy: Policy, address: int) -> LazyView:
    view = _new(LazyView)
    view._source = source
    view._shape = shape = source.shape
    view._strides = strides = source.stride()
    view._dtype = dtype = source.dtype
    view._device = source.device
    view._policy = policy
    view._origin = (shape, strides, dtype, address)
    view._form = forms[policy, dtype, len(strides)]
    view._leaves = (source,)
    view._stamps = ()
    view._copied = None
    if len(strides) > MAX_RANK:
        raise ValueError(f"the tensor has {len(strides)} dimensions, and pyindex allows {MAX_RANK}")
    return view


def _rebuilt(chain: Chain) -> View:
    view = start(chain.source, chain.policy, private.address(chain.source))
    for op, args in chain.steps:
        view = view._step(op, args, resolved=True)
    return view


def _needs_replay(index: torch.Tensor | ReplayedView) -> bool:
    return isinstance(index, ReplayedView) or not private.is_plain(index)


def _stale(what: str) -> StaleViewError:
    return StaleViewError(f"this View's {what} after the View was built: call get() before the change")


def _same_storage(a: torch.Tensor, b: torch.Tensor) -> bool:
    if a is b or not (private.address(a) and private.address(b)):
        return a is b
    return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()
