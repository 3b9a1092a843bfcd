"""The "torch" back end: replays a chain with torch's own operators. `torch.compile` can trace all of it."""

from pyindex.backends.eager.reads import replay, replay_step
from pyindex.backends.eager.writes import accumulate, put

__all__ = ["accumulate", "put", "replay", "replay_step"]
