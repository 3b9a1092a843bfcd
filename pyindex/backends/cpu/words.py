"""Arithmetic on words that hold values of a dtype: casts and reductions."""

from __future__ import annotations

import torch

from pyindex.backends.cpu.ir import Builder, Value
from pyindex.plan.expr import word_kind

_FLOATS = {torch.float16: "half", torch.float32: "float", torch.float64: "double"}


def _to_float(ir: Builder, word: Value, dtype: torch.dtype) -> Value:
    """The value as a float or a double."""
    if dtype == torch.bfloat16:
        return ir.convert("bitcast", ir.binary("shl", ir.convert("zext", word, "i32"), 16), "float")
    number = ir.convert("bitcast", word, _FLOATS[dtype])
    return ir.convert("fpext", number, "float") if dtype == torch.float16 else number


def _from_float(ir: Builder, number: Value, dtype: torch.dtype) -> Value:
    if dtype != torch.bfloat16:
        rounded = ir.convert("fpext" if dtype == torch.float64 else "fptrunc", number, _FLOATS[dtype])
        return ir.convert("bitcast", rounded, word_kind(dtype))
    # Round to nearest, ties to even. The CPU's own instruction flushes subnormals, which torch does not.
    bits = ir.convert("bitcast", number, "i32")
    bias = ir.binary("add", ir.binary("and", ir.binary("lshr", bits, 16), 1), 0x7FFF)
    rounded = ir.convert("trunc", ir.binary("lshr", ir.binary("add", bits, bias), 16), "i16")
    return ir.select(ir.binary("fcmp ord", number, number), rounded, 0x7FC0)


def cast(ir: Builder, word: Value, source: torch.dtype, target: torch.dtype) -> Value:
    kind = word_kind(target)
    if source.is_floating_point:
        number = _to_float(ir, word, source)
        if target.is_floating_point:
            return _from_float(ir, number, target)
        if target == torch.bool:
            return ir.convert("zext", ir.binary("fcmp une", number, Value("0.0", number.element)), kind)
        # Out of range the conversion is poison, which must not reach an address.
        whole = ir.convert("fptosi" if target.is_signed else "fptoui", number, kind)
        return ir.let(f"freeze {whole}", kind, whole.lanes)
    if torch.bool in (source, target):
        word, source = ir.convert("zext", ir.binary("icmp ne", word, 0), "i8"), torch.uint8
    if target.is_floating_point:
        return ir.convert(
            "bitcast", ir.convert("sitofp" if source.is_signed else "uitofp", word, _FLOATS[target]), kind
        )
    return ir.convert(
        "trunc" if target.itemsize < source.itemsize else "sext" if source.is_signed else "zext", word, kind
    )


def combine(ir: Builder, reduce: str, dtype: torch.dtype, old: Value, new: Value) -> Value:
    if reduce == "sum" and not dtype.is_floating_point:
        return ir.binary("or" if dtype == torch.bool else "add", old, new)
    order = "lt" if reduce == "amin" else "gt"
    if not dtype.is_floating_point:
        return ir.select(ir.binary(f"icmp {'s' if dtype.is_signed else 'u'}{order}", new, old), new, old)
    a, b = _to_float(ir, old, dtype), _to_float(ir, new, dtype)
    if reduce == "sum":
        return _from_float(ir, ir.binary("fadd", a, b), dtype)
    return ir.select(ir.binary("or", ir.binary(f"fcmp o{order}", b, a), ir.binary("fcmp uno", b, b)), new, old)
