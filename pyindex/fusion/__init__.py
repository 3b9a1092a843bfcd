"""Plain indexing syntax on plain tensors: `fuse` rewrites a function, and `intercept` watches a block.

source     finds a function's syntax tree, and compiles a changed one in its place
syntax     says which expressions are chains, and which arguments have no effects
rewrite    turns each chain into a call of a site
sites      plans a call: as much of the chain as is safe in one kernel, and the rest as written
arguments  evaluates the arguments that a site reads early
exact      runs a chain only where the result is eager torch's in every way
"""

from pyindex.fusion.decorator import fuse
from pyindex.fusion.mode import intercept

__all__ = ["fuse", "intercept"]
