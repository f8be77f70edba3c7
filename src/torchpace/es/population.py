"""Runs a recorded graph for many members, in chunks sized to the cache, and scores them."""

import math
import warnings
from collections.abc import Callable, Iterator

import torch

from torchpace.es.chunk import Chunk, Memory
from torchpace.es.graph import Graph
from torchpace.es.noise import Noise
from torchpace.es.plan import make_plan
from torchpace.es.workers import in_threads

_MEGABYTE = 1 << 20
_CPU_CHUNK = 6 * _MEGABYTE  # a core's share of a last-level cache
_DEVICE_CHUNK = 512 * _MEGABYTE  # enough to fill a GPU
_ALL_CHUNKS = 768 * _MEGABYTE  # beyond this, fewer members run at once, on more threads each
_WAVE = 32 * _MEGABYTE  # outputs that wait for the loss


class Population:
    def __init__(self, graph: Graph, noise: Noise, pairs: range) -> None:
        self.graph, self.noise, self.pairs = graph, noise, pairs
        on_cpu = all(parameter.is_cpu for parameter in graph.parameters)
        threads = torch.get_num_threads() if on_cpu else 1
        self.plan = make_plan(graph, kernels=on_cpu)
        pair_bytes = self.plan.pair_bytes
        self.workers = max(min(threads, len(pairs), _ALL_CHUNKS // pair_bytes), 1)
        if 4 * self.workers < threads:  # a kernel runs on one thread; torch's operators on many
            self.plan = make_plan(graph, kernels=False)
        most = max((_CPU_CHUNK if on_cpu else _DEVICE_CHUNK) // pair_bytes, 1)
        rounds = math.ceil(len(pairs) / (most * self.workers))
        self.chunks = split(pairs, min(rounds * self.workers, len(pairs)))

    def waves(self) -> Iterator[tuple[int, list[torch.Tensor]]]:
        """A number of members and their stacked outputs, until every member has had its turn."""
        memory = Memory()

        def run(pairs: range) -> list[torch.Tensor]:
            return self.plan.run(Chunk(self.graph.parameters, self.noise, pairs, memory))

        chunk_bytes = 2 * len(self.chunks[0]) * sum(value.bytes for value in self.plan.outputs)
        size = max(_WAVE // max(chunk_bytes * self.workers, 1), 1) * self.workers
        for first in range(0, len(self.chunks), size):
            wave = self.chunks[first : first + size]
            outputs = quietly(lambda wave=wave: in_threads(run, wave, self.workers))
            yield 2 * sum(map(len, wave)), [torch.cat(parts) for parts in zip(*outputs)]


def split(whole: range, count: int) -> list[range]:
    """Consecutive parts whose lengths differ by at most one."""
    size = len(whole)
    return [whole[size * part // count : size * (part + 1) // count] for part in range(count)]


def quietly(work: Callable[[], list]) -> list:
    """Without `vmap`'s warnings about its own speed, on which the user cannot act."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")
        return work()
