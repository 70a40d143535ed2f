"""The peers of the scann index, set up as their own documentation advises, on one thread."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from bench.curves import Point, Search, sweep
from bench.harness import Session
from bench.workloads import Items, K, Workload

EF_SEARCH = (10, 14, 20, 28, 40, 56, 80, 120, 180, 270, 400, 650, 1000)
PROBES = (1, 2, 3, 5, 8, 12, 20, 32, 50, 80, 130, 200, 320)


def efforts(
    items: Items, setting: str, values: tuple[float, ...], search: Search
) -> Iterator[Search]:
    for value in values:
        items.set(setting, value)
        yield search


def hnsw(session: Session, data: Workload) -> Items:
    items = Items(session, data, "hnsw")
    items.set("maintenance_work_mem", "2GB")  # the graph must fit
    items.build_once()
    return items


def ivfflat(session: Session, data: Workload) -> Items:
    items = Items(session, data, "ivfflat")
    items.build_once(f"WITH (lists = {round(len(data.base) ** 0.5)})")
    items.set("enable_seqscan", "off")
    return items


def google_curve(data: Workload) -> list[Point]:
    """Google's scann package on a batch, over a grid of leaves searched and rows reordered."""
    import scann

    by_product = data.metric != "l2"
    leaves = 2 * round(len(data.base) ** 0.5)
    spilling = {"soar_lambda": 1.5, "overretrieve_factor": 2.0} if by_product else {}
    searcher = (
        scann.scann_ops_pybind.builder(data.base, K, "dot_product" if by_product else "squared_l2")
        .tree(leaves, 1, spherical=by_product, quantize_centroids=True, **spilling)
        .score_ah(2, anisotropic_quantization_threshold=0.2 if by_product else float("nan"))
        .reorder(100)
        .set_n_training_threads(1)
        .build()
    )

    def search(reordered: int, probes: int) -> np.ndarray:
        return searcher.search_batched(data.queries, K, reordered, probes)[0]

    points = []
    for reordered in (20, 30, 50, 80, 130):
        best = 0.0
        for probes in PROBES:
            points += sweep(data, data.true_ids(), [partial(search, reordered, probes)])
            if 1 - points[-1].recall > 0.9 * (1 - best) or points[-1].recall > 0.995:
                break  # more leaves no longer help
            best = points[-1].recall
    return points
