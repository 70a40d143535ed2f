"""Seeded vectors of the shapes that real tables have. Their signs make binary codes."""

from collections.abc import Callable

import numpy as np

Shape = Callable[[np.random.Generator, int, int], np.ndarray]


def uniform(rng: np.random.Generator, rows: int, width: int) -> np.ndarray:
    return rng.standard_normal((rows, width), np.float32)


def clustered(rng: np.random.Generator, rows: int, width: int) -> np.ndarray:
    """Clusters of uneven sizes near a subspace of 32 dimensions, as learned features lie."""
    centers = uniform(rng, rows // 100 + 1, 32)
    chosen = (rng.random(rows) ** 2 * len(centers)).astype(int)
    latent = centers[chosen] + 0.6 * uniform(rng, rows, 32)
    return latent @ uniform(rng, 32, width) + uniform(rng, rows, width)


def in_order(rng: np.random.Generator, rows: int, width: int) -> np.ndarray:
    vectors = clustered(rng, rows, width)
    return vectors[np.lexsort(vectors.T[:16] > 0)]


def drifting(rng: np.random.Generator, rows: int, width: int) -> np.ndarray:
    """The mean moves from the first row to the last, by twice the rows' own spread."""
    vectors = clustered(rng, rows, width)
    drift = vectors.std() * uniform(rng, 1, width)
    return vectors + np.linspace(-1, 1, rows, dtype=np.float32)[:, None] * drift


def duplicates(rng: np.random.Generator, rows: int, width: int) -> np.ndarray:
    """One distinct row in twenty. The commonest makes up about 6% of the table."""
    distinct = clustered(rng, rows // 20, width)
    return distinct[(rng.random(rows) ** 3 * len(distinct)).astype(int)]


SHAPES: dict[str, Shape] = {
    "clustered": clustered,
    "uniform": uniform,
    "sorted": in_order,
    "drifting": drifting,
    "duplicates": duplicates,
}


def base_and_queries(shape: str, rows: int, width: int, queries: int) -> tuple[np.ndarray, ...]:
    """The queries are held out from all over the table."""
    rng = np.random.default_rng([rows, width, len(shape)])
    vectors = SHAPES[shape](rng, rows + queries, width)
    held_out = rng.choice(len(vectors), queries, replace=False)
    return np.delete(vectors, held_out, axis=0), vectors[held_out]
