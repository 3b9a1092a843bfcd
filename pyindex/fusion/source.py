"""Finds a function's syntax tree, and compiles a tree in the scope that the function had."""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import functools
import inspect
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_SCOPE, _FUNCTION = "<pyindex scope>", "<pyindex function>"
#: Instructions that differ with the code around a function, and say nothing of its meaning.
_INCIDENTAL = ("EXTENDED_ARG", "PUSH_NULL", "NOP", "COPY_FREE_VARS", "NOT_TAKEN")


class NoSourceError(OSError, TypeError, RuntimeError, ValueError):
    """There is no source to rewrite. `inspect` raises `OSError` or `TypeError` for this, and TorchScript the others."""

    def __init__(self, name: str, reason: str = "its source cannot be read") -> None:
        super().__init__(f"px.fuse cannot rewrite {name}: {reason}. Use px.view(x) in it, or call it in px.intercept()")

    def __reduce__(self) -> Any:
        return OSError, self.args


class Definition(NamedTuple):
    node: Function
    #: The innermost class around it, which gives private names their prefix.
    owner: str | None
    #: The names that `global` and `nonlocal` statements in its file may rebind.
    shared: frozenset[str]


def _compile(source: str | ast.Module, filename: str, flags: int = 0) -> Any:
    return compile(source, filename, "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)


def _first_line(node: Function) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


@functools.lru_cache(maxsize=8)
def _definitions(text: str) -> dict[int, list[Definition]]:
    """The functions of a file, by their first lines."""
    tree = _compile(text, "<source>", ast.PyCF_ONLY_AST)
    declarations = [node for node in ast.walk(tree) if isinstance(node, (ast.Global, ast.Nonlocal))]
    shared = frozenset(name for node in declarations for name in node.names)
    found: dict[int, list[Definition]] = {}
    waiting: list[tuple[ast.AST, str | None]] = [(tree, None)]
    while waiting:
        node, owner = waiting.pop()
        if isinstance(node, Function):
            found.setdefault(_first_line(node), []).append(Definition(node, owner, shared))
        owner = node.name if isinstance(node, ast.ClassDef) else owner
        waiting += [(child, owner) for child in ast.iter_child_nodes(node)]
    return found


def _meaning(value: Any) -> Iterator[Any]:
    """What a code object does, in terms that do not depend on where it was compiled."""
    if isinstance(value, tuple):
        for item in value:
            yield from _meaning(item)
    elif not isinstance(value, CodeType):
        yield value if isinstance(value, frozenset) else repr(value)
    else:
        yield value.co_varnames
        for instruction in dis.get_instructions(value):
            if instruction.opcode in dis.hasjrel:
                yield instruction.opname
            elif instruction.opname not in _INCIDENTAL:
                yield from _meaning(instruction.opname if instruction.arg is None else instruction.argval)


def find(code: CodeType) -> Definition:
    """The definition that `code` was compiled from. Its file may have changed since, and a line may hold several."""
    try:
        text = "".join(inspect.findsource(code)[0])
        on_line = _definitions(text).get(code.co_firstlineno, [])
    except (OSError, SyntaxError):
        raise NoSourceError(code.co_qualname) from None
    named = [each for each in on_line if getattr(each.node, "name", "<lambda>") == code.co_name]
    alike = [each for each in named if _means_the_same(compile_like(code, each.node, each.owner), code)]
    if not alike and len(named) == 1:
        whole = _compile(text, code.co_filename)
        alike = named if _has_pytest_asserts(code) or code in nested_code(whole) else []
    if not alike:
        raise NoSourceError(code.co_qualname, "its source is not the code that is running (was the file edited?)")
    return alike[0]._replace(node=copy.deepcopy(alike[0].node))


def _means_the_same(a: CodeType, b: CodeType) -> bool:
    return list(_meaning(a)) == list(_meaning(b))


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of every function and class inside it."""
    yield code
    for inner in _inner(code):
        yield from nested_code(inner)


def _has_pytest_asserts(code: CodeType) -> bool:
    """pytest compiles `assert` to code of its own, which means the same."""
    return any("@pytest_ar" in each.co_names for each in nested_code(code))


def _inner(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def define(name: str, parameters: Sequence[str], body: list[ast.stmt]) -> ast.FunctionDef:
    """A function that lies where its body does."""
    node: Any = ast.parse("def f(): pass").body[0]
    node.name, node.args.args, node.body = name, [ast.arg(parameter) for parameter in parameters], body
    return ast.copy_location(node, body[0])


def compile_first(statement: ast.stmt, filename: str, flags: int = 0) -> CodeType:
    """The code of a function or class statement."""
    module = ast.fix_missing_locations(ast.Module([statement], []))
    return _inner(_compile(module, filename, flags))[0]


def compile_like(code: CodeType, node: Function, owner: str | None, extra: Sequence[str] = ()) -> CodeType:
    """Compile `node` with the name, the class and the free variables of `code`, and with `extra` ones."""
    bare: Any = copy.copy(node)
    bare.args = copy.copy(node.args)
    bare.args.defaults, bare.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    if isinstance(node, ast.Lambda):
        statement = ast.copy_location(ast.Return(bare), node)
    else:
        bare.name, bare.decorator_list, bare.type_params, statement = _FUNCTION, [], [], bare
    scope = define(_SCOPE, [*code.co_freevars, *extra], [statement])
    outer: Any = ast.parse("class C: pass").body[0]
    outer.name, outer.body = owner or "_", [scope]
    flags = code.co_flags & __future__.annotations.compiler_flag
    compiled = _inner(_inner(compile_first(outer, code.co_filename, flags))[0])[-1]
    renamed = _renamed(compiled, compiled.co_qualname, code.co_qualname)
    return renamed.replace(co_name=code.co_name, co_flags=code.co_flags)


def _renamed(value: Any, old: str, new: str) -> Any:
    if isinstance(value, CodeType):
        constants = tuple(_renamed(constant, old, new) for constant in value.co_consts)
        return value.replace(co_consts=constants, co_qualname=_renamed(value.co_qualname, old, new))
    return new + value[len(old) :] if isinstance(value, str) and value.startswith(old) else value


def mangled(name: str, owner: str | None) -> str:
    """A name as Python spells it inside the class `owner`."""
    prefix = (owner or "").lstrip("_")
    return f"_{prefix}{name}" if prefix and name.startswith("__") and not name.endswith("__") else name
