"""Finds the accesses that can move several words at once.

Triton vectorises an access only if it can prove the alignment, and it knows nothing of a parameter's value. So the host
function guards that the coefficients of an address are multiples of the width, and passes them in those units.
"""

from __future__ import annotations

from typing import NamedTuple

from pyindex.backends.triton.ops import Run
from pyindex.host.operand import Operand
from pyindex.host.sym import is_const
from pyindex.host.trace import Handle, Trace
from pyindex.plan.expr import Expr, linear, terms_of, walk, word_bytes, word_kind
from pyindex.plan.transfer import Transfer
from pyindex.schedule.nest import Dependence

VECTOR_BYTES = 16
_CARRY_DATA = ("cast", "select", "xor", "and", "given", "or_else")


class Access(NamedTuple):
    operand: Operand
    kind: str
    address: Expr


def data_loads(transfer: Transfer) -> list[Expr]:
    """The loads whose words reach the target, as against those of indices."""
    value = Run(*transfer.value.args).value if transfer.value.op == "run" else transfer.value
    reached = walk([value], lambda expr: expr.args if expr.op in _CARRY_DATA and expr.kind != "offset" else ())
    return [expr for expr in reached if expr.op == "load"]


def data_accesses(transfer: Transfer) -> list[Access]:
    """The access to the target, then the loads of data."""
    assert transfer.target is not None
    target = Access(transfer.target, word_kind(transfer.target.dtype), transfer.address)
    return [target, *(Access(load.info, load.kind, load.args[0]) for load in data_loads(transfer))]


def in_units(expr: Expr, unit: int) -> Expr | None:
    """`expr / unit`, if every coefficient is a multiple of the unit."""
    terms, constant = terms_of(expr)
    if any(number % unit != 0 for number in (*terms.values(), constant)):
        return None
    return linear({term: factor // unit for term, factor in terms.items()}, constant // unit)


def aligned_width(trace: Trace, access: Access, axis: Expr, most: int, whole: bool = False) -> int:
    """How many words along the axis are contiguous and aligned, counting from any multiple of `most`.

    With `whole`, the answer is the widest possible or 1.
    """
    stride, size = Dependence().stride(access.address, axis), word_bytes(access.kind)
    if stride is None or not is_const(stride, 1):
        return 1
    width, start = min(most, VECTOR_BYTES // size), trace.pointer(access.operand)
    # A handle is a tensor that the host function allocates, which torch aligns.
    while width > 1:
        if (isinstance(start, Handle) or start % (width * size) == 0) and in_units(access.address - axis, width):
            break
        width = 1 if whole else width // 2
    return width
