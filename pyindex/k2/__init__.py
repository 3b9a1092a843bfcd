"""k2's indexing operations, in their classic form. Here an index of -1 means "nothing", never "last"."""

from pyindex.k2.batches import create_fsa_vec, index_fsa
from pyindex.k2.fsa import Fsa
from pyindex.k2.indexing import index, index_and_sum, index_ragged, index_select, index_tensor
from pyindex.ragged import Ragged, RaggedShape

__all__ = [
    "Fsa",
    "Ragged",
    "RaggedShape",
    "create_fsa_vec",
    "index",
    "index_and_sum",
    "index_fsa",
    "index_ragged",
    "index_select",
    "index_tensor",
]
