"""Finds the functions inside a callable, and rebuilds it around their rewritten code."""

from __future__ import annotations

import ast
import copy
import functools
import inspect
import linecache
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

import torch

from pyindex.fusion import source
from pyindex.fusion.rewrite import HELPERS, Helpers, Rewriter
from pyindex.fusion.sites import Origin
from pyindex.fusion.source import NoSourceError
from pyindex.fusion.syntax import FUNCTIONS, MAKERS, Grammar

_SPELLINGS = {id(value): name for name, value in {**FUNCTIONS, **MAKERS, "torch": torch}.items()}


def fused_copy(target: Any) -> Any:
    if isinstance(target, FunctionType):
        return _fused_function(target)
    if isinstance(target, MethodType):
        return MethodType(fused_copy(target.__func__), target.__self__)
    if isinstance(target, (staticmethod, classmethod)):
        return type(target)(fused_copy(target.__func__))
    if isinstance(target, property):
        return target.getter(fused_copy(target.fget))
    if isinstance(target, functools.partial):
        return functools.partial(fused_copy(target.func), *target.args, **target.keywords)
    if hasattr(target, "cache_parameters"):
        return functools.lru_cache(**target.cache_parameters())(fused_copy(target.__wrapped__))
    inner = {name: value for name, value in getattr(target, "__dict__", {}).items() if _is_wrapped_by(target, value)}
    if not inner and inspect.isroutine(target):
        raise NoSourceError(target.__name__)
    if not inner:
        raise TypeError(f"px.fuse takes a function, a class or an nn.Module, not {type(target).__name__}")
    wrapper = copy.copy(target)
    vars(wrapper).update({name: fused_copy(value) for name, value in inner.items()})
    return wrapper


def _is_wrapped_by(wrapper: Any, value: Any) -> bool:
    """Whether a decorator made `wrapper` from `value`. Some do not say so with `functools.wraps`."""
    if hasattr(wrapper, "__wrapped__") or not isinstance(value, FunctionType):
        return value is getattr(wrapper, "__wrapped__", wrapper) and value is not wrapper
    passes_all = not isinstance(wrapper, FunctionType) or wrapper.__code__.co_flags & inspect.CO_VARARGS
    first_line = linecache.getline(value.__code__.co_filename, value.__code__.co_firstlineno)
    return bool(passes_all) and value is not wrapper and first_line.lstrip().startswith("@")


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _fused_function(function: FunctionType) -> FunctionType:
    code = function.__code__
    if HELPERS in code.co_freevars:
        return function
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    held = {name: _contents(cell) for name, cell in cells.items()}
    inner = {name: fused_copy(value) for name, value in held.items() if _is_wrapped_by(function, value)}
    try:
        aliases = tuple(_aliases(code, {**function.__globals__, **held}))
        code, helpers = _rewritten(code, code.co_filename, code.co_qualname, function.__module__, aliases)
    except NoSourceError:
        if not inner:
            raise
        helpers = None
    if helpers is None and all(value is held[name] for name, value in inner.items()):
        return function
    # A wrapper that keeps state on itself must find the new wrapper.
    itself = {name: CellType() for name, value in held.items() if inner and value is function}
    cells |= {HELPERS: CellType(helpers)} | {name: CellType(value) for name, value in inner.items()} | itself
    closure = tuple(cells[name] for name in code.co_freevars)
    fused = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    fused.__kwdefaults__ = function.__kwdefaults__
    for cell in itself.values():
        cell.cell_contents = fused
    functools.update_wrapper(fused, function)
    return fused


def _aliases(code: CodeType, scope: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """The names for torch and its chain functions. A site checks that they still are, each time it runs."""
    yield "torch", "torch"
    for name in sorted({name for each in source.nested_code(code) for name in (*each.co_names, *each.co_freevars)}):
        if id(scope.get(name)) in _SPELLINGS:
            yield name, _SPELLINGS[id(scope[name])]


@functools.lru_cache(maxsize=1024)
def _rewritten(
    code: CodeType, filename: str, name: str, module: str, aliases: tuple[tuple[str, str], ...]
) -> tuple[CodeType, Helpers | None]:
    """Code objects compare equal whatever their files and qualified names, so those are in the cache's key too."""
    node, owner, shared = source.find(code)
    rebound = {part.target.id for part in ast.walk(node) if isinstance(part, ast.NamedExpr)}
    rewriter = Rewriter(Grammar(dict(aliases), shared | rebound), owner, Origin(filename, code.co_name, module))
    node = rewriter.visit(node)
    return (source.compile_like(code, node, owner, [HELPERS]), rewriter.helpers) if rewriter.sites else (code, None)
