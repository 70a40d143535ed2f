"""faiss's exact Hamming indexes, each tuned for the job before it is timed."""

from collections.abc import Callable, Iterator
from typing import Any

import faiss
import numpy as np

from bench.harness import seconds

faiss.omp_set_num_threads(1)

Search = Callable[[np.ndarray], Any]


def flat_index(base: np.ndarray) -> faiss.IndexBinaryFlat:
    index = faiss.IndexBinaryFlat(base.shape[1] * 8)
    index.add(base)
    return index


def nearest_searches(base: np.ndarray, k: int) -> dict[str, Search]:
    """Only the flat index is exact for nearest neighbours. It can select in two ways."""
    by_heap, by_counting = flat_index(base), flat_index(base)
    by_counting.use_heap = False
    return {
        "faiss Flat": lambda queries: by_heap.search(queries, k),
        "faiss Flat, counting": lambda queries: by_counting.search(queries, k),
    }


def _exact_hashings(bits: int, radius: int) -> Iterator[tuple[int, int, int]]:
    """(tables, bits in a key, flips) that miss nothing: the fewest tables for so many flips."""
    for flips in range(4):
        tables = radius // (flips + 1) + 1
        widest = min(bits // tables, 32)
        for key_bits in sorted({widest, min(widest, 24), min(widest, 20)}):
            if key_bits >= 10:
                yield tables, key_bits, flips


def fastest_range_search(base: np.ndarray, radius: int, trial: np.ndarray) -> tuple[str, Search]:
    """The exact index that answers the trial queries soonest. faiss's radius is exclusive."""
    bits = base.shape[1] * 8

    def indexes() -> Iterator[tuple[str, Any]]:
        yield "faiss Flat", flat_index(base)
        for tables, key_bits, flips in _exact_hashings(bits, radius):
            index = faiss.IndexBinaryMultiHash(bits, tables, key_bits)
            index.nflip = flips
            index.add(base)
            yield f"faiss MultiHash {tables}×{key_bits}, nflip {flips}", index

    def trial_time(named: tuple[str, Any]) -> float:
        return min(seconds(lambda: named[1].range_search(trial, radius + 1)) for _ in range(2))

    name, best = min(indexes(), key=trial_time)
    return name, lambda queries: best.range_search(queries, radius + 1)
