"""Draws random chains, each as Python text for pyindex and for eager torch.

`form` draws what a plan depends on, and `size` the numbers that it must not. Chains that share a form therefore
reuse each other's host functions, which tests their guards.
"""

import math
import random

import torch

from tests.fenced import fenced

DTYPES = (
    *(torch.float32, torch.float32, torch.float16, torch.bfloat16, torch.float64),
    *(torch.uint8, torch.int16, torch.int32, torch.int64, torch.bool, torch.complex64, torch.complex128),
)
INDEX_DTYPES = (torch.int64, torch.int64, torch.int32, torch.int32, torch.int16, torch.uint32)
VIEWS = ("narrow", "select", "squeeze", "unsqueeze", "permute", "transpose", "movedim", "diagonal", "unflatten")
MOVES = ("key", "key", "key", "key", "oindex", "index_select", "gather", "take_along_dim", "flip", "roll")
RESHAPES = ("reshape", "flatten", "contiguous")
REPEATS = ("expand", "unfold", "repeat", "repeat_interleave")
WRITABLE = VIEWS + MOVES + RESHAPES
ALL = (*WRITABLE, *REPEATS, "to")
FILL = 1


def padded(tensor, fill, *dims):
    """The tensor with one more position in each of `dims`, which holds the fill."""
    for dim in dims:
        tensor = torch.cat([tensor, tensor.new_full([*tensor.shape[:dim], 1, *tensor.shape[dim + 1 :]], fill)], dim)
    return tensor


def values(shape, dtype, generator):
    if dtype.is_complex:
        return torch.complex(*[values(shape, dtype.to_real(), generator) for _ in "ri"])
    if dtype.is_floating_point:
        return (torch.rand(shape, generator=generator, dtype=torch.float64) * 100).to(dtype)
    return torch.randint(2 if dtype == torch.bool else 100, shape, generator=generator).to(dtype)


class RandomChain:
    def __init__(self, form, size, ops=ALL, dtypes=DTYPES, points=60, device="cpu", errors=False):
        self.form, self.size = random.Random(form), random.Random(f"{form} {size}")
        self.generator = torch.Generator().manual_seed(self.size.getrandbits(62))
        self.points, self.device, self.errors = points, device, errors
        self.mode = self.form.choice(["raise"] * 5 + ["check", "fill", "fill", "clip", "wrap"])
        self.names = {"torch": torch, "padded": padded}
        self.text, self.eager_steps = "", []
        self.source = self.tensor(self._shape(), self.form.choice(dtypes))
        self.expected, self.error = self.source, None
        for _ in range(self.form.choice([1, 2, 2, 3, 3, 4, 6])):
            if self.error is None:
                self._add(self.form.choice(ops))

    def __repr__(self):
        tensors = {"x": self.source, **{name: each for name, each in self.names.items() if torch.is_tensor(each)}}
        layouts = [f"{name}: {each.dtype} {list(each.shape)} {each.stride()}" for name, each in tensors.items()]
        return f"px.view(x, mode={self.mode!r}){self.text} with " + "; ".join(layouts)

    def applied(self, view):
        return eval(f"x{self.text}", {**self.names, "x": view})

    def eager(self, tensor, fill=FILL):
        for step in self.eager_steps:
            tensor = eval(step, {**self.names, "x": tensor, "fill": fill})
        return tensor

    def tensor(self, shape, dtype, may_overlap=True):
        """Random values in a random layout: permuted, with gaps, or expanded."""
        form, dims = self.form, list(range(len(shape)))
        order = form.sample(dims, len(dims)) if form.random() < 0.35 else dims
        gaps = [form.choice(["none"] * 9 + ["step", "pad", "expand" if may_overlap else "none"]) for _ in dims]
        stored = [{"none": n, "step": 2 * n, "pad": n + 3, "expand": min(n, 1)}[gaps[d]] for d, n in enumerate(shape)]
        whole = values([stored[dim] for dim in order], dtype, self.generator).to(self.device)
        slices = {"step": slice(1, None, 2), "pad": slice(2, -1)}
        part = whole.permute([order.index(dim) for dim in dims])[tuple(slices.get(gap, slice(None)) for gap in gaps)]
        return self._placed(part.expand(shape))

    def _placed(self, tensor):
        return fenced(tensor, at_end=self.size.random() < 0.6) if self.device == "cpu" else tensor

    def _shape(self):
        rank = self.form.choice([1, 1, 2, 2, 2, 3, 3, 4, 5] + [0] * (self.points < 100))
        weights = [self.form.random() ** 2 + 0.05 for _ in range(rank)]
        return [self._length(self.points ** (weight / sum(weights))) for weight in weights]

    def _length(self, about):
        if self.size.random() < 0.02:
            return 0
        return max(1, round((about + 1) * self.size.uniform(0.6, 1.5)))

    def _name(self, value):
        name = f"i{len(self.names)}"
        self.names[name] = value
        return name

    def _index(self, shape, size, from_end, is_key=False):
        """The names of an index for pyindex, and of the one that makes eager torch do the same."""
        low, high = -size * from_end, size
        if self.mode in ("fill", "clip", "wrap") and size:
            low, high = -2 * size - 1, 2 * size + 1
        elif size == 0 and math.prod(shape):
            raise ZeroDivisionError
        dtype = self.form.choice(INDEX_DTYPES)
        dtype = torch.int32 if size > 10_000 and dtype == torch.int16 else dtype
        high = min(high, 2) if self.form.random() < 0.1 else high
        entries = torch.randint(low * dtype.is_signed, max(high, 1), shape, generator=self.generator)
        if self.form.random() < 0.2 and entries.dim() > 1:
            entries = entries.mT.contiguous().mT if self.form.random() < 0.5 else entries[..., :1].expand(shape)
        at = torch.where(entries < 0, entries + size, entries) if from_end else entries
        if self.mode == "fill":
            at = torch.where((at < 0) | (at >= size), size, at)
        elif size:
            at = at.clamp(0, size - 1) if self.mode == "clip" else at % size
        as_given = is_key and dtype == torch.int32 and self.mode in ("raise", "check")
        like = torch.empty_strided(shape, entries.stride(), dtype=dtype if as_given else torch.int64)
        like.as_strided(*_stored(like)).copy_(at[tuple(slice(n) for n in _stored(like)[0])])
        given = torch.empty_strided(shape, entries.stride(), dtype=dtype, device=self.device)
        given.as_strided(*_stored(given)).copy_(entries.as_strided(*_stored(entries)))
        return self._name(self._placed(given)), self._name(like.to(self.device) if self.device != "cpu" else like)

    def _add(self, op):
        shape = list(self.expected.shape)
        try:
            step = getattr(self, f"_{op}")(shape)
        except (ZeroDivisionError, IndexError, ValueError):
            return  # The step needs a dimension or an element that this shape lacks.
        text, eager = step if isinstance(step, tuple) else (step, f"x{step}")
        try:
            result = eval(eager, {**self.names, "x": self.expected, "fill": FILL})
        except (IndexError, RuntimeError, TypeError, ValueError) as error:
            self.text, self.error = (self.text + text, type(error)) if self.errors else (self.text, None)
            return
        if result.numel() <= 30 * self.points:
            self.text, self.expected = self.text + text, result
            self.eager_steps.append(eager)

    def _dim(self, shape):
        return self.form.randrange(len(shape))

    def _signed(self, dim, count):
        return dim - count * (self.form.random() < 0.3) + self._slip(count)

    def _slip(self, by):
        """Mostly 0; sometimes what makes an argument wrong."""
        return self.size.choice([-2 * by - 1, by + 1]) if self.errors and self.size.random() < 0.03 else 0

    def _padded(self, *dims):
        return f"padded(x, fill, *{dims})" if self.mode == "fill" else "x"

    def _narrow(self, shape):
        dim = self._dim(shape)
        start = self.size.randint(0, shape[dim] // 2)
        length = self.size.randint((shape[dim] - start) // 2, shape[dim] - start) + self._slip(shape[dim])
        return f".narrow({self._signed(dim, len(shape))}, {start + self._slip(shape[dim])}, {length})"

    def _select(self, shape):
        dim = self._dim(shape)
        return f".select({self._signed(dim, len(shape))}, {self._position(shape[dim])})"

    def _position(self, size):
        return self.size.randrange(-size, size) + self._slip(size)

    def _squeeze(self, shape):
        return self.form.choice([".squeeze()", f".squeeze({self._signed(self._dim(shape), len(shape))})"])

    def _unsqueeze(self, shape):
        return f".unsqueeze({self._signed(self.form.randint(0, len(shape)), len(shape) + 1)})"

    def _permute(self, shape):
        return f".permute({[self._signed(dim, len(shape)) for dim in self.form.sample(range(len(shape)), len(shape))]})"

    def _transpose(self, shape):
        return f".transpose({self._dim(shape)}, {self._signed(self._dim(shape), len(shape))})"

    def _movedim(self, shape):
        return f".movedim({self._dim(shape)}, {self._signed(self._dim(shape), len(shape))})"

    def _diagonal(self, shape):
        return f".diagonal({self.size.randint(-2, 2)}, *{self.form.sample(range(len(shape)), 2)})"

    def _factors(self, number, count):
        factors = []
        for _ in range(count - 1):
            factors.append(self.size.choice([n for n in range(1, min(number, 200) + 1) if number % n == 0] or [2]))
            number //= factors[-1]
        factors.append(number + self._slip(1))
        factors = factors[:: self.form.choice([1, -1])]
        return [-1, *factors[1:]] if self.form.random() < 0.3 else factors

    def _unflatten(self, shape):
        dim = self._dim(shape)
        return f".unflatten({dim}, {self._factors(shape[dim], 2)})"

    def _reshape(self, shape):
        op = "reshape" if self.mode == "fill" or self.form.random() < 0.8 else "view"
        return f".{op}({self._factors(math.prod(shape), self.form.randint(1, 3))})"

    def _flatten(self, shape):
        return f".flatten(*{sorted([self._dim(shape), self._dim(shape)])})"

    def _contiguous(self, shape):
        last = len(shape) == 4 and self.form.random() < 0.5
        return ".contiguous(memory_format=torch.channels_last)" if last else ".contiguous()"

    def _flip(self, shape):
        return f".flip({self.form.sample(range(len(shape)), self.form.randint(1, min(2, len(shape))))})"

    def _roll(self, shape):
        dims = [self._dim(shape) for _ in range(self.form.randint(0, 2))]
        return f".roll({[self.size.randint(-9, 9) for _ in dims or [0]]}, {dims})"

    def _expand(self, shape):
        dim = self.form.randint(0, len(shape))
        sizes = [*shape[:dim], self._length(3) + self._slip(3) * all(shape), *[-1] * (len(shape) - dim)]
        return f".unsqueeze({dim}).expand({sizes})"

    def _unfold(self, shape):
        dim = self._dim(shape)
        size = self.size.randint(1, shape[dim]) + self._slip(shape[dim])
        return f".unfold({dim}, {size}, {self.size.randint(1, max(1, shape[dim] // 2))})"

    def _repeat(self, shape):
        rank = len(shape) + self.form.randint(0, 1)
        return f".repeat({[self.form.choice([1, 1, self._length(1)]) for _ in range(rank)]})"

    def _repeat_interleave(self, shape):
        dim = self._dim(shape)
        if self.form.random() < 0.7:
            return f".repeat_interleave({self._length(2)}, {self.form.choice([dim, dim, None])})"
        counts = torch.randint(3, (shape[dim],), generator=self.generator).to(self.device)
        return f".repeat_interleave({self._name(counts)}, {dim})"

    def _to(self, shape):
        dtype = self.form.choice([each for each in DTYPES if each.is_complex or not self.expected.is_complex()])
        return f".to({dtype})"

    def _index_select(self, shape):
        dim = self._dim(shape)
        index, eager = self._index([self._length(shape[dim])], shape[dim], from_end=False)
        return f".index_select({dim}, {index})", f"{self._padded(dim)}.index_select({dim}, {eager})"

    def _gather(self, shape):
        dim = self._dim(shape)
        sizes = [size if self.form.random() < 0.7 else (size + 1) // 2 for size in shape]
        sizes[dim] = self._length(shape[dim])
        index, eager = self._index(sizes, shape[dim], from_end=False)
        return f".gather({dim}, {index})", f"{self._padded(dim)}.gather({dim}, {eager})"

    def _take_along_dim(self, shape):
        dim = self._dim(shape)
        sizes = [size if self.form.random() < 0.6 else 1 for size in shape]
        sizes[dim] = self._length(shape[dim])
        index, eager = self._index(sizes, shape[dim], from_end=True)
        return f".take_along_dim({index}, {dim})", f"{self._padded(dim)}.take_along_dim({eager}, {dim})"

    def _slice(self, size):
        ends = [self.size.randint(-size - 1, size // 3), self.size.randint(size // 2, size + 2)]
        start, stop = (self.form.choice([end, ""]) for end in ends)
        return f"{start}:{stop}:{self.form.choice(['', '', self.size.randint(1, 4)])}"

    def _oindex(self, shape):
        items, eager = [], "x"
        for dim, size in enumerate(shape):
            kind = self.form.choice(["all", "take", "reverse"])
            if kind == "take":
                index, at = self._index([self._length(size)], size, from_end=True)
                eager = f"{self._padded(dim).replace('x', eager, 1)}.index_select({dim}, {at})"
            elif kind == "reverse":
                ends = [self.form.choice([None, self.size.randint(-size - 1, size + 1)]) for _ in "ab"]
                index = self._name(slice(*ends, -self.size.randint(1, 3)))
                at = self._name(torch.tensor(range(size)[self.names[index]], device=self.device).long())
                eager = f"{eager}.index_select({dim}, {at})"
            items.append(":" if kind == "all" else index)
        return f".oindex[{', '.join(items)},].contiguous()" if items else 1 / 0, f"{eager}.contiguous()"

    def _key(self, shape):
        form, pairs, looked_up, dim = self.form, [], [], 0
        block = [self._length(self.points ** (1 / 3)) for _ in range(form.choice([1, 1, 1, 2]))]
        if form.random() < 0.3:
            dim = form.randint(0, len(shape))
            pairs.append(("...", "..."))
        stop = len(shape) if pairs else form.randint(min(1, len(shape)), len(shape))
        while dim < stop:
            kind = form.choice(["all", "slice", "slice", "int", "new", "take", "take", "take", "list", "mask", "0-d"])
            if kind in ("take", "list"):
                sizes = [size if form.random() < 0.8 else 1 for size in block[form.randrange(len(block)) :]]
                index, eager = self._index(sizes if kind == "take" else sizes[-1:], shape[dim], True, is_key=True)
                pairs.append((index if kind == "take" else f"{index}.tolist()", eager))
                looked_up.append(dim)
            elif kind == "mask" and not looked_up:
                covered = shape[dim : min(dim + form.randint(1, 2), stop)]
                mask = (torch.rand(covered, generator=self.generator) < 0.6).to(self.device)
                pairs.append((self._name(self._placed(mask)),) * 2)
                block, dim = [int(mask.sum())], dim + len(covered) - 1
            elif kind == "new":
                pairs.append((form.choice(["None", "None", "True"]),) * 2)
                continue
            elif kind == "0-d":
                pairs.append((f"torch.tensor({self.size.randrange(-shape[dim], shape[dim])})",) * 2)
            else:
                pairs.append(
                    (
                        str(self._position(shape[dim]))
                        if kind == "int"
                        else self._slice(shape[dim])
                        if kind == "slice"
                        else ":",
                    )
                    * 2
                )
            dim += 1
        ours, theirs = (
            ", ".join(side) + "," if pairs else "()" for side in (zip(*pairs, strict=True) if pairs else ((), ()))
        )
        return f"[{ours}]", f"{self._padded(*looked_up)}[{theirs}]"


def _stored(tensor):
    """The shape and strides of the elements that an expanded tensor really holds."""
    shape = [min(size, 1) if stride == 0 else size for size, stride in zip(tensor.shape, tensor.stride(), strict=True)]
    return shape, tensor.stride()
