"""Times the import and the first call in a process of their own, with no kernel cached on disk."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch


def in_new_process(way: str, device: torch.device) -> dict:
    with tempfile.TemporaryDirectory() as cache:
        done = subprocess.run(
            [sys.executable, "-m", "bench.first_call", way, str(device)],
            cwd=Path(__file__).parents[1],
            env=os.environ | {"TRITON_CACHE_DIR": cache},
            stdout=subprocess.PIPE,
            check=True,
        )
    return json.loads(done.stdout.splitlines()[-1])


def _chain(x, i, j):
    return x[i][:, j]


def _measure(way: str, device: str) -> dict:
    x = torch.randn(512, 512, device=device)
    i, j = torch.randint(512, (2, 128), device=device)
    expected = _chain(x, i, j).cpu()
    start = time.perf_counter()
    import pyindex as px

    imported = time.perf_counter()
    result = (px.fuse(_chain)(x, i, j) if way == "fuse" else _chain(px.view(x), i, j).get()).cpu()
    called = time.perf_counter()
    torch.testing.assert_close(result, expected, rtol=0, atol=0)
    return {"way": way, "import_seconds": imported - start, "first_call_seconds": called - imported}


if __name__ == "__main__":
    print(json.dumps(_measure(*sys.argv[1:])))
