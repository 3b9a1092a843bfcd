"""A finite state acceptor, or a vector of them, with attributes that follow its arcs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from pyindex.k2.arcs import LABEL, check_grouped, check_layout, grouped, scores_in
from pyindex.k2.indexing import expect
from pyindex.k2.text import parse, written
from pyindex.parse.resolve import integer
from pyindex.ragged import Ragged
from pyindex.ragged.shape import Device
from pyindex.views import View

#: An attribute with one row for each arc.
PerArc = torch.Tensor | Ragged
_AUX, _RAGGED = "aux_labels", "ragged_labels"


def _numbered(stem: str) -> Iterator[str]:
    """aux_labels, aux_labels2, aux_labels3 and so on."""
    return (stem + str(count) * (count > 1) for count in itertools.count(1))


class Fsa:
    """One FSA, whose arcs have the axes [state][arc], or a vector of them, with [fsa][state][arc].

    `arcs` is such a `Ragged`, or an `(n, 4)` int32 tensor whose highest state is the final one. Assign any attribute:
    a tensor or a `Ragged` has one row for each arc and is indexed with the arcs, and anything else is carried along.
    """

    __slots__ = ("_arcs", "_others", "_per_arc", "_scores")
    _arcs: Ragged
    #: The true scores. Unless they are a view of the arcs, `arcs` copies them in.
    _scores: torch.Tensor
    _per_arc: dict[str, PerArc]
    _others: dict[str, Any]

    def __init__(self, arcs: torch.Tensor | Ragged, aux_labels: PerArc | None = None) -> None:
        expect(arcs, "arcs", torch.Tensor, Ragged)
        if isinstance(arcs, torch.Tensor):
            check_layout(arcs)
            arcs = grouped(arcs, max(int(arcs[:, :LABEL].max()), 0) + 1 if len(arcs) else 0)
        else:
            check_grouped(arcs)
        self.__setstate__((arcs.clone(), None, {}, {}))
        if aux_labels is not None:
            self.aux_labels = aux_labels

    def __setstate__(self, state: tuple[Ragged, torch.Tensor | None, dict[str, PerArc], dict[str, Any]]) -> None:
        self._arcs, scores, self._per_arc, self._others = state
        self._scores = scores_in(self._arcs.values) if scores is None else scores

    def __getstate__(self) -> tuple[Any, ...]:
        # torch.save refuses two views of one storage that differ in dtype.
        return self.arcs.clone(), self._own_scores(), dict(self._per_arc), dict(self._others)

    @staticmethod
    def _of(arcs: Ragged, scores: torch.Tensor | None, per_arc: dict[str, PerArc], others: dict[str, Any]) -> Fsa:
        """An FSA from parts that are known to fit. Without `scores`, they are those in the arcs."""
        fsa = object.__new__(Fsa)
        fsa.__setstate__((arcs, scores, per_arc, dict(others)))
        return fsa

    def _scores_are_in_arcs(self) -> bool:
        inside = scores_in(self._arcs.values)
        return self._scores.data_ptr() == inside.data_ptr() and self._scores.stride() == inside.stride()

    def _own_scores(self) -> torch.Tensor | None:
        """The scores, unless the arcs tell all that there is to know of them."""
        return None if self._scores_are_in_arcs() and not self._scores.requires_grad else self._scores

    def _derived(self, arcs: Ragged, change: Callable[[Any], Any]) -> Fsa:
        """An FSA with other arcs, and `change` applied to all that has a row for each."""
        scores = self._own_scores()
        per_arc = {name: change(value) for name, value in self._per_arc.items()}
        return Fsa._of(arcs, None if scores is None else change(scores), per_arc, self._others)

    @staticmethod
    def from_str(
        text: str,
        num_aux_labels: int = 0,
        *,
        aux_label_names: Sequence[str] | None = None,
        ragged_label_names: Sequence[str] | None = None,
    ) -> Fsa:
        """Read a line `src dst label [aux labels] [lists such as [ 1 2 ]] [score]` for each arc, then the final state.

        The columns become `aux_labels`, `aux_labels2`, ... and `ragged_labels`, ... unless names are given.
        """
        expect(text, "text", str)
        if isinstance(aux_label_names, str) or isinstance(ragged_label_names, str):
            raise TypeError("the names of label columns must be a list, not one string")
        count = integer(num_aux_labels, "num_aux_labels")
        if count < 0 or (aux_label_names is not None and count not in (0, len(aux_label_names))):
            raise ValueError(f"num_aux_labels must be the number of aux label columns, not {count}")
        arcs, aux, ragged = parse(text, count if aux_label_names is None else len(aux_label_names))
        if ragged_label_names is not None and len(ragged) != len(ragged_label_names):
            if len(arcs.values):
                raise ValueError(f"ragged_label_names has {len(ragged_label_names)}, but each arc has {len(ragged)}")
            ragged = [Ragged([]) for _ in ragged_label_names]
        fsa = Fsa._of(arcs, None, {}, {})
        for name, column in zip(aux_label_names or _numbered(_AUX), aux, strict=False):
            setattr(fsa, name, column)
        for name, lists in zip(ragged_label_names or _numbered(_RAGGED), ragged, strict=False):
            setattr(fsa, name, lists)
        return fsa

    def to_str(self, *, label_names: Sequence[str] | None = None) -> str:
        """The text that `from_str` reads, with these attributes as columns, or else those that it names by default."""
        if self._arcs.num_axes != 2:
            raise ValueError("to_str() writes one FSA: take each from the vector with fsas[i]")
        if label_names is None:
            runs = [itertools.takewhile(self._per_arc.__contains__, _numbered(stem)) for stem in (_AUX, _RAGGED)]
            label_names = [name for name in itertools.chain(*runs) if _holds_labels(self._per_arc[name])]
        columns = [getattr(self, name) for name in label_names]
        for name, column in zip(label_names, columns, strict=True):
            if not _holds_labels(column):
                raise ValueError(f"{name} cannot be written: it must have an integer, or a list of them, for each arc")
        aux = [column for column in columns if isinstance(column, torch.Tensor)]
        return written(self.arcs, aux, [column for column in columns if isinstance(column, Ragged)])

    @property
    def arcs(self) -> Ragged:
        """The arcs. Their values are `(n, 4)` int32: source, destination, label and the score's bits."""
        if not self._scores_are_in_arcs():
            values = self._arcs.values
            # `data` leaves the version alone, since autograd may have saved the labels.
            with torch.inference_mode(values.is_inference()):
                scores_in(values.data).copy_(self._scores.detach())
        return self._arcs

    @property
    def scores(self) -> torch.Tensor:
        return self._scores

    @scores.setter
    def scores(self, scores: torch.Tensor) -> None:
        expect(scores, "scores", torch.Tensor)
        if not scores.is_floating_point():
            raise TypeError(f"scores must be floats, not {scores.dtype}")
        self._check_column("scores", scores)
        if scores is not self._scores:
            # The old scores may be a view of the arcs, and must keep their values.
            self._arcs, self._scores = self._arcs.clone(), scores.float()

    @property
    def labels(self) -> torch.Tensor:
        """A view of the arcs' labels."""
        return self._arcs.values[:, LABEL]

    @labels.setter
    def labels(self, labels: torch.Tensor) -> None:
        expect(labels, "labels", torch.Tensor)
        if labels.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"labels must be int32 or int64, not {labels.dtype}")
        self._check_column("labels", labels)
        arcs = self._arcs.clone()
        if not torch.equal(arcs.values[:, LABEL].copy_(labels), labels):
            raise ValueError("labels must fit in int32")
        check_grouped(arcs)
        self._arcs = arcs

    @property
    def shape(self) -> tuple[int | None, ...]:
        """`(states, None)`, or for a vector `(fsas, None, None)`."""
        return self._arcs.dim0, *[None] * (self._arcs.num_axes - 1)

    @property
    def num_arcs(self) -> int:
        return self._arcs.shape.numel()

    @property
    def device(self) -> torch.device:
        return self._arcs.device

    @property
    def requires_grad(self) -> bool:
        return self._scores.requires_grad

    @property
    def grad(self) -> torch.Tensor | None:
        return self._scores.grad

    def requires_grad_(self, requires_grad: bool = True) -> Fsa:
        self._scores.requires_grad_(requires_grad)
        return self

    def to(self, device: Device) -> Fsa:
        if isinstance(device, torch.dtype):
            raise TypeError("Fsa.to() takes a device, not a dtype")
        arcs = self._arcs.to(device)
        return self if arcs is self._arcs else self._derived(arcs, lambda value: value.to(device))

    def named_tensor_attr(self, include_scores: bool = True) -> Iterator[tuple[str, PerArc]]:
        """The attributes with a row for each arc, ragged ones too."""
        return iter([*[("scores", self._scores)] * include_scores, *self._per_arc.items()])

    def named_non_tensor_attr(self) -> Iterator[tuple[str, Any]]:
        return iter(list(self._others.items()))

    def _check_rows(self, name: str, value: PerArc) -> None:
        rows = value.dim0 if isinstance(value, Ragged) else value.shape[0] if value.dim() else "no"
        if rows != self.num_arcs:
            raise ValueError(f"{name} must have a row for each of the {self.num_arcs} arcs, but it has {rows} rows")
        if value.device != self.device:
            raise RuntimeError(f"{name} is on {value.device}, but the FSA is on {self.device}")

    def _check_column(self, name: str, value: torch.Tensor) -> None:
        self._check_rows(name, value)
        if value.dim() != 1:
            raise ValueError(f"{name} must be 1-D, not of shape {list(value.shape)}")

    def __setattr__(self, name: str, value: Any) -> None:
        value = value.get() if isinstance(value, View) else value
        if hasattr(Fsa, name):
            return object.__setattr__(self, name, value)
        per_arc = isinstance(value, (torch.Tensor, Ragged))
        if per_arc:
            self._check_rows(name, value)
        (self._others if per_arc else self._per_arc).pop(name, None)
        (self._per_arc if per_arc else self._others)[name] = value

    def __getattr__(self, name: str) -> Any:
        for table in () if hasattr(Fsa, name) else (self._per_arc, self._others):
            if name in table:
                return table[name]
        raise AttributeError(f"this Fsa has no attribute {name!r}")

    def __delattr__(self, name: str) -> None:
        if name not in self._per_arc and name not in self._others:
            raise AttributeError(f"this Fsa has no attribute {name!r} that can be deleted")
        del (self._per_arc if name in self._per_arc else self._others)[name]

    def __getitem__(self, position: int) -> Fsa:
        """One FSA of a vector."""
        if self._arcs.num_axes != 3:
            raise ValueError("only a vector of FSAs can be indexed: make one with k2.create_fsa_vec")
        position = integer(position, "the position of an FSA (k2.index_fsa takes several)")
        arcs, (states, firsts) = self._arcs[position].clone(), self._arcs.shape.splits
        start = int(firsts[states[:-1][position]])
        return self._derived(arcs, lambda value: value[start : start + len(arcs.values)])

    def __str__(self) -> str:
        return self.to_str() if self._arcs.num_axes == 2 else repr(self)

    def __repr__(self) -> str:
        names = ", ".join([*self._per_arc, *self._others])
        return f"Fsa(shape={self.shape}, num_arcs={self.num_arcs}, attributes=[{names}])"


def _holds_labels(column: Any) -> bool:
    values = column.values if isinstance(column, Ragged) and column.num_axes == 2 else column
    return isinstance(values, torch.Tensor) and values.dim() == 1 and values.dtype in (torch.int32, torch.int64)
