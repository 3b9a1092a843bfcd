"""Command-line options that the benchmarking commands share. Each is checked before any time is spent."""

from __future__ import annotations

import math
import os
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Collection
from pathlib import Path

import torch


def add_timing(parser: ArgumentParser, seconds: float) -> None:
    parser.add_argument("--device", type=device, default="auto", help="cpu, cuda or cuda:N (default: a GPU if any)")
    parser.add_argument("--seconds", type=positive, default=seconds, help=f"how long to time a case ({seconds:g})")
    parser.add_argument("--plot", type=image_file, metavar="FILE", help="draw a chart: .png, .svg or .pdf")


def device(text: str) -> torch.device:
    name = ("cuda" if torch.cuda.is_available() else "cpu") if text == "auto" else text.lower().replace("gpu", "cuda")
    if name == "cpu":
        return torch.device(name)
    known = [f"cuda:{at}" for at in range(torch.cuda.device_count())]
    name = "cuda:0" if name == "cuda" else name
    if name not in known:
        raise ArgumentTypeError(f"there is no device {text!r} here: choose from {', '.join(['cpu', *known])}")
    return torch.device(name)


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ArgumentTypeError(f"{text} is not a positive number")
    return float(text)


def count(text: str) -> int:
    positive(text)
    return int(text)


def some_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        given = [name.strip().lower() for name in text.split(",")]
        for name in given:
            if name not in choices:
                raise ArgumentTypeError(f"{name!r} is not one of {', '.join(choices)}")
        return given

    return names


def output_file(text: str) -> Path:
    path = Path(text).expanduser()
    if path.is_dir() or not path.parent.is_dir():
        raise ArgumentTypeError(f"cannot write {text!r}: name a file in a folder that exists")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise ArgumentTypeError(f"cannot write {text!r}: permission denied")
    return path


def image_file(text: str) -> Path:
    from matplotlib.backend_bases import FigureCanvasBase

    if Path(text).suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ArgumentTypeError(f"cannot tell an image format from {text!r}: end it with .png, .svg or .pdf")
    return output_file(text)
