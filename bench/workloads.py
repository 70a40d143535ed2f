"""Vector data sets with their true neighbours, and tables of them under one index each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from bench import datasets
from bench.harness import Session
from bench.tables import ANGLES, PRODUCTS, VECTORS, Found, ItemTable, K, Kind, recall

TENANTS = 1000
KINDS = {"text": PRODUCTS, "text768": ANGLES, "fashion": VECTORS, "sift": VECTORS, "wide": ANGLES}


@dataclass(frozen=True)
class Workload:
    """A row's id is its place in `base`. The cosine sets have unit vectors."""

    name: str
    kind: Kind
    base: np.ndarray
    queries: np.ndarray

    def scores(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        lengths = np.einsum("ij,ij->i", rows, rows) / 2 if self.kind is VECTORS else 0
        return lengths - queries @ rows.T

    def true_ids(self, k: int = K, tenants: int = TENANTS) -> np.ndarray:
        """Each query's nearest rows among those of the first tenants, nearest first."""
        path = datasets.HOME / f"truth-{self.name}-{len(self.base)}-{k}-{tenants}.npy"
        if not path.exists():
            ids = np.flatnonzero(np.arange(len(self.base)) % TENANTS < tenants)
            rows, found = self.base[ids], []
            for queries in np.array_split(self.queries, 10):
                for scores in self.scores(queries, rows):
                    best = np.argpartition(scores, k)[:k]
                    found.append(ids[best[np.argsort(scores[best])]])
            np.save(path, found)
        return np.load(path)

    def recall(self, found: Found, truth: np.ndarray) -> float:
        """`found` answers the first queries. Its distances are computed afresh, for every peer."""

        def scores(ids: Iterable[Sequence[float]]) -> list[np.ndarray]:
            rows = (self.base[list(one)].astype(np.float64) for one in ids)
            return list(map(self.scores, self.queries, rows, strict=False))

        return recall(scores(ids for ids, _ in found), scores(truth[: len(found)]), 1e-9)


@cache
def workload(name: str) -> Workload:
    data = datasets.load(name)
    return Workload(name, KINDS[name], *(data[part].astype("f4") for part in ("base", "queries")))


class Items(ItemTable):
    """A set's rows, for one method's index."""

    def __init__(self, session: Session, data: Workload, method: str) -> None:
        super().__init__(session, f"{data.name}_{method}", data.kind)
        self.data, self.method = data, method
        self.fill_once(data.base, TENANTS, key="PRIMARY KEY")
