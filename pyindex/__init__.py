"""Python indexing on torch tensors, one generated kernel per expression."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from pyindex.errors import BackendError, OutOfRangeError, StaleViewError
from pyindex.state import backend, stats

if TYPE_CHECKING:
    from pyindex import functional, k2
    from pyindex.fusion import fuse, intercept
    from pyindex.ragged import Ragged, RaggedShape
    from pyindex.tools.bench import bench
    from pyindex.views.create import view
    from pyindex.views.view import View

__all__ = [
    "BackendError",
    "OutOfRangeError",
    "Ragged",
    "RaggedShape",
    "StaleViewError",
    "View",
    "backend",
    "bench",
    "functional",
    "fuse",
    "intercept",
    "k2",
    "stats",
    "view",
]

#: Names whose modules load on first use, which keeps `import pyindex` quick.
_LATE = {
    **dict.fromkeys(("view", "View"), "views"),
    **dict.fromkeys(("fuse", "intercept"), "fusion"),
    **dict.fromkeys(("Ragged", "RaggedShape"), "ragged"),
    "bench": "tools.bench",
}


def __getattr__(name: str) -> Any:
    if name in ("functional", "k2"):
        return importlib.import_module(f"pyindex.{name}")
    if name not in _LATE:
        raise AttributeError(f"module 'pyindex' has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(f"pyindex.{_LATE[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
