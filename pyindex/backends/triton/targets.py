"""Compiles for a GPU that need not be present, and reads what the compiler made."""

from __future__ import annotations

import re
import subprocess
import tempfile
from typing import Any, NamedTuple

import triton

_NVIDIA = (75, 80, 86, 87, 89, 90, 100, 103, 120, 121)
#: Each target's back end, architecture and lanes in a warp.
TARGETS: dict[str, tuple[str, int | str, int]] = {
    **{f"sm_{number}": ("cuda", number, 32) for number in _NVIDIA},
    **{name: ("hip", name, 64) for name in ("gfx90a", "gfx942", "gfx950")},
    **{name: ("hip", name, 32) for name in ("gfx1100", "gfx1101", "gfx1200", "gfx1201")},
}


class Compiled(NamedTuple):
    """PTX or AMDGCN text. For NVIDIA, also a thread's registers, and the words that did not fit in them."""

    assembly: str
    registers: int | None = None
    spills: int | None = None


def check_target(name: str) -> None:
    if not isinstance(name, str) or name not in TARGETS:
        raise ValueError(f"unknown target {name!r}: choose one of {', '.join(TARGETS)}")


def dump(binary: Any, option: str) -> str:
    """What cuobjdump says of a kernel compiled for NVIDIA."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, option, file.name]
        return subprocess.run(command, capture_output=True, check=True, text=True).stdout


def describe(binary: Any) -> Compiled:
    if "amdgcn" in binary.asm:
        return Compiled(binary.asm["amdgcn"])
    usage = {name: int(number) for name, number in re.findall(r"(\w+):(\d+)", dump(binary, "-res-usage"))}
    return Compiled(binary.asm["ptx"], usage["REG"], (usage["STACK"] + usage["LOCAL"]) // 4)
