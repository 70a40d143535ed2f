"""Vector data sets with their true neighbours, and tables of them under one index each."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from bench import datasets
from bench.harness import Rows, Session, seconds
from bench.tables import VECTORS, ItemTable

K = 10
TENANTS = 1000
METRICS = {"text": "ip", "text768": "cosine", "fashion": "l2", "sift": "l2"}
OPERATORS = {"l2": "<->", "ip": "<#>", "cosine": "<=>"}


@dataclass(frozen=True)
class Workload:
    """A row's id is its place in `base`. The cosine sets have unit vectors."""

    name: str
    metric: str
    base: np.ndarray
    queries: np.ndarray

    def scores(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        lengths = np.einsum("ij,ij->i", rows, rows) / 2 if self.metric == "l2" else 0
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

    def recall(self, found: list[list[int]] | np.ndarray, truth: np.ndarray) -> float:
        """Any row as near as the last true one counts, since some sets have duplicates."""
        hits = 0
        for query, ids, true in zip(self.queries, found, truth, strict=False):
            scores = self.scores(query, self.base[[*ids, true[-1]]].astype(np.float64))
            hits += np.sum(scores[:-1] <= scores[-1] + 1e-9)
        return hits / (len(found) * truth.shape[1])


@cache
def workload(name: str) -> Workload:
    data = datasets.load(name)
    return Workload(name, METRICS[name], *(data[part].astype("f4") for part in ("base", "queries")))


class Items(ItemTable):
    """A set's rows, with at most one vector index."""

    def __init__(self, session: Session, data: Workload, method: str) -> None:
        super().__init__(session, f"{data.name}_{method}", VECTORS)
        self.data, self.method = data, method
        self.distance = f"v {OPERATORS[data.metric]}"
        self.fill_once(data.base, TENANTS, key="PRIMARY KEY")

    def set(self, name: str, setting: object) -> None:
        self.db.execute("SELECT set_config(%s, %s, false)", [name, str(setting)])

    def build(self, options: str = "") -> float:
        key = f"v vector_{self.data.metric}_ops"
        create = f"CREATE INDEX items_v ON items USING {self.method} ({key}) {options}"
        self.db.execute("DROP INDEX IF EXISTS items_v")
        return seconds(lambda: self.db.execute(create))

    def build_once(self, options: str = "") -> float:
        """For peers, which take minutes: a kept server remembers the index and its build time."""
        remembered = "SELECT obj_description(to_regclass('items_v'))::float8"
        if self.value(remembered) is None:
            self.db.execute(f"COMMENT ON INDEX items_v IS '{self.build(options)}'")
            self.db.execute("CHECKPOINT")
        return self.value(remembered)

    def nearest(self, where: str = "", query: str = "%b", k: int = K) -> str:
        return f"SELECT id FROM items {where} ORDER BY {self.distance} {query} LIMIT {k}"

    def one_by_one(self, statement: str, queries: np.ndarray) -> list[Rows]:
        cursor = self.db.cursor(binary=True)
        return [cursor.execute(statement, [query], prepare=True).fetchall() for query in queries]

    def ids(self, statement: str, queries: np.ndarray) -> list[list[int]]:
        return [[row[0] for row in rows] for rows in self.one_by_one(statement, queries)]

    def batch(self, queries: np.ndarray, k: int = K) -> np.ndarray:
        """All queries in one statement. The time includes encoding them and reading the ids."""
        statement = f"SELECT ARRAY({self.nearest(query='q', k=k)}) FROM unnest(%b::vector[]) q"
        return np.array([row[0] for row in self.session.fetch(statement, [list(queries)])])
