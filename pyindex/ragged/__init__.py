"""Ragged tensors. A key becomes `Spans`, and spans become transfers that the ordinary back ends print."""

from pyindex.ragged.shape import RaggedShape
from pyindex.ragged.tensor import Ragged

__all__ = ["Ragged", "RaggedShape"]
