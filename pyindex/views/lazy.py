"""The usual View: it plans each step as it comes, and moves data only in `get` and `put`."""

from __future__ import annotations

from typing import Any

import torch

from pyindex import private
from pyindex.errors import StaleViewError, step_place
from pyindex.host.operand import leaves
from pyindex.parse.chain import Chain
from pyindex.parse.resolve import Resolver
from pyindex.plan import values
from pyindex.plan.steps import USER_ERRORS
from pyindex.run.masks import true_positions
from pyindex.run.read import read_into, reads
from pyindex.run.write import write
from pyindex.views.replayed import ReplayedView
from pyindex.views.stepping import steps
from pyindex.views.view import View, as_value, fills_a_mask

_new = object.__new__
_stamp = private.stamp


class LazyView(View):
    __slots__ = ("_copied", "_key", "_origin", "_stamps", "_strides")
    #: The strides that eager torch's result would have.
    _strides: tuple[int, ...]
    #: A hash of the chain's structure.
    _key: int
    #: The source's shape, strides and address when the chain began.
    _origin: tuple[Any, ...]
    #: The source's stamp when eager torch would first have copied, or `None` if it would not have yet.
    _copied: Any
    #: A linked list of the index tensors with their stamps.
    _stamps: Any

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
        view._shape, view._strides, view._dtype, copies, stamps = planned
        view._source = source = self._source
        view._device = self._device
        view._policy = self._policy
        view._origin = self._origin
        view._steps = (self._steps, (op, args))
        view._key = hash((self._key, key))
        view._copied = self._copied or (_stamp(source) if copies else None)
        view._stamps = (self._stamps, stamps) if stamps else self._stamps
        return view

    def _placed(self, error: Exception, op: str) -> Exception:
        error.args = (f"{error}{step_place(len(self._chain().steps) + 1, op)}",)
        return error

    def _step_slowly(self, op: str, args: tuple[Any, ...], resolved: bool) -> View:
        watched = not all(map(private.is_plain, leaves(args, torch.Tensor)))
        if resolved or watched or any(isinstance(index, ReplayedView) for index in leaves(args, View)):
            self._check_fresh(self._copied)
            return ReplayedView.of(self._chain())._step(op, args, resolved)
        try:
            args = Resolver(self._device, true_positions).step(op, args)
        except USER_ERRORS as error:
            raise self._placed(error, op) from None
        return self._step(op, args, resolved=True)

    def _check_fresh(self, copied: Any) -> None:
        source, link = self._source, self._stamps
        if (source.shape, source.stride(), private.address(source)) != self._origin:
            raise _stale("source was resized or replaced")
        if copied and _stamp(source) != copied:
            raise _stale("source was changed")
        while link is not None:
            link, stamps = link
            for index, stamp in stamps:
                if _stamp(index) != stamp:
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
            return reads[self._key].run(self._chain())
        self._check_out(out)
        return read_into(self._chain(), out)

    def put(self, value: Any, *, reduce: str | None = None) -> None:
        self._check_fresh(None)
        write(self._chain(), self._words(as_value(value)), reduce)

    def _words(self, value: Any) -> Chain | values.Scalar:
        if isinstance(value, LazyView):
            value._check_fresh(value._copied)
            if value._copied and _same_storage(value._source, self._source):
                raise StaleViewError(
                    "the value is a lazy copy of the tensor being written, which a later write could not rely on: "
                    "call get() on it first"
                )
            return value._chain()
        if isinstance(value, (View, torch.Tensor)):
            return Chain(value.get() if isinstance(value, View) else value)
        return values.scalar(value, self._source.dtype)

    def _assign(self, op: str, key: Any, value: Any) -> None:
        if op == "getitem" and fills_a_mask(key, value) and not getattr(value, "requires_grad", False):
            view = self._step(op, (Resolver(self._device, None).key(key, op),), resolved=True)
        else:
            view = self._step(op, (key,))
        view.put(value)


def _stale(what: str) -> StaleViewError:
    return StaleViewError(f"this View's {what} after the View was built: call get() before the change")


def _same_storage(a: torch.Tensor, b: torch.Tensor) -> bool:
    if a is b or not (private.address(a) and private.address(b)):
        return a is b
    return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()
