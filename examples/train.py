"""Trains one small language model twice, in eager torch and through pyindex, and prints both losses.

    python -m examples.train

The model is plain torch. `px.fuse` is the only change: it turns each indexing expression into one kernel, and gives it
a generated backward pass.
"""

import copy
import math

import torch
from torch import nn

import pyindex as px

TEXT = "the quick brown fox jumps over the lazy dog. pack my box with five dozen liquor jugs. " * 20
WINDOW, WIDTH, HEADS, KV_HEADS, BATCH = 16, 32, 4, 2, 32


class Model(nn.Module):
    """One layer of grouped-query attention with a learned bias for each distance."""

    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.randn(128, WIDTH))
        self.bias = nn.Parameter(torch.zeros(WINDOW, HEADS))
        self.query = nn.Linear(WIDTH, WIDTH)
        self.key_value = nn.Linear(WIDTH, 2 * WIDTH * KV_HEADS // HEADS)
        self.head = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, 128))
        self.register_buffer("distance", torch.arange(WINDOW)[:, None] - torch.arange(WINDOW))

    def forward(self, text, starts):
        """The loss of predicting each next byte in the windows of `text` that begin at `starts`."""
        ids = text.unfold(0, WINDOW + 1, 1)[starts].long()
        x = self.table[ids[:, :-1]]

        query = self.query(x).unflatten(-1, (HEADS, -1)).transpose(1, 2)
        key, value = (
            self.key_value(x).unflatten(-1, (2 * KV_HEADS, -1)).repeat_interleave(HEADS // KV_HEADS, 2).chunk(2, 2)
        )
        bias = self.bias[self.distance].permute(2, 0, 1).contiguous()
        scores = query @ key.permute(0, 2, 3, 1) / math.sqrt(WIDTH / HEADS) + bias
        weights = scores.masked_fill(self.distance < 0, -math.inf).softmax(-1)
        x = x + (weights @ value.transpose(1, 2)).transpose(1, 2).flatten(2)

        return -self.head(x).log_softmax(-1).gather(2, ids[:, 1:, None]).mean()


def train(model, steps, device):
    """The loss at each step."""
    text = torch.tensor(list(TEXT.encode()), dtype=torch.uint8, device=device)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    batches = torch.Generator().manual_seed(0)
    losses = []
    for _ in range(steps):
        starts = torch.randint(len(text) - WINDOW, (BATCH,), generator=batches).to(device)
        loss = model(text, starts)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main(steps=200):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    model = Model().to(device)
    fused = px.fuse(copy.deepcopy(model))

    expected = train(model, steps, device)
    launches = px.stats().launches
    actual = train(fused, steps, device)

    print("step   eager  pyindex")
    for step in [*range(0, steps - 1, 25), steps - 1]:
        print(f"{step:4}  {expected[step]:.4f}   {actual[step]:.4f}")
    print(f"pyindex launched {(px.stats().launches - launches) / steps:g} kernels a step on the {device}")
    return expected, actual


if __name__ == "__main__":
    main()
