"""Tensors that lie against protected pages, so that a stray access kills the process."""

import ctypes
import mmap

import torch

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = (ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)


def fenced(tensor, at_end=True, misalign=0, read_only=False):
    """A copy with the same strides, whose last (or first) byte touches a page that cannot be read or written."""
    if tensor.numel() == 0:
        return tensor
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    length, page = span * tensor.itemsize, mmap.PAGESIZE
    room = -(-(length + misalign) // page) * page
    memory = mmap.mmap(-1, room + 2 * page)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    offset = page + (room - length - misalign if at_end else misalign)
    raw = torch.frombuffer(memory, dtype=torch.uint8, count=length, offset=offset)
    raw.copy_(tensor.detach().as_strided((span,), (1,)).view(torch.uint8))
    assert _mprotect(start, page, 0) == _mprotect(start + page + room, page, 0) == 0
    if read_only:
        assert _mprotect(start + page, room, mmap.PROT_READ) == 0
    flat = torch.frombuffer(memory, dtype=tensor.dtype, count=span, offset=offset)
    return flat.as_strided(tensor.shape, tensor.stride())
