"""Python indexing on torch tensors, one generated kernel per expression."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from pyindex import functional
from pyindex.errors import BackendError, OutOfRangeError, StaleViewError
from pyindex.state import backend, stats
from pyindex.views import View, view

if TYPE_CHECKING:
    from pyindex import k2
    from pyindex.fusion import fuse, intercept
    from pyindex.ragged import Ragged, RaggedShape
    from pyindex.tools.bench import bench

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
_LATE = {"fuse": "fusion", "intercept": "fusion", "Ragged": "ragged", "RaggedShape": "ragged", "bench": "tools.bench"}


def __getattr__(name: str) -> Any:
    if name == "k2":
        return importlib.import_module("pyindex.k2")
    if name not in _LATE:
        raise AttributeError(f"module 'pyindex' has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(f"pyindex.{_LATE[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
