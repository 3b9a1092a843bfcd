"""`px.fuse`."""

from __future__ import annotations

import contextlib
from types import FunctionType

import torch

from pyindex.fusion.functions import fused_copy
from pyindex.fusion.modules import fuse_forward


def fuse[Target](target: Target) -> Target:
    """Run each indexing expression in a function as one kernel. The program's results stay as they were.

    `target` is a function, a method or a lambda, under any decorators, and the result is a fused copy of it. Given
    an `nn.Module`, this fuses every `forward` in it, in place; given a class, every method that the class defines.
    """
    if isinstance(target, torch.nn.Module):
        for module in target.modules():
            fuse_forward(module)
    elif isinstance(target, type):
        for name, member in list(vars(target).items()):
            if isinstance(member, (FunctionType, staticmethod, classmethod, property)):
                # Generated methods have no source, and a classmethod need not hold a function.
                with contextlib.suppress(TypeError):
                    setattr(target, name, fused_copy(member))
    else:
        return fused_copy(target)
    return target
