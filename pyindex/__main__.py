"""`python -m pyindex` is the `pyindex` command."""

import sys

from pyindex.tools.cli import main

if __name__ == "__main__":
    sys.exit(main())
