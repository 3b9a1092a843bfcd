"""Plain indexing syntax on plain tensors: `fuse` rewrites a function, and `intercept` (in `mode`) watches a block.

- `decorator` hands `nn.Module`s to `modules`, and other callables to `functions`.
- `source` finds a function's syntax tree, and compiles a changed one in its place.
- `syntax` says which expressions are chains, and `rewrite` turns each into a call of a site.
- `sites` plans a call: as much of the chain as is safe in one kernel, and the rest as written.
- `arguments` evaluates what a site reads early, from the host function's `variables`.
- `signatures` refuses the calls that torch does.
- `exact` runs a chain only where the result is eager torch's; `resolving` prepares masks and lists for it.
"""

from pyindex.fusion.decorator import fuse
from pyindex.fusion.mode import intercept

__all__ = ["fuse", "intercept"]
