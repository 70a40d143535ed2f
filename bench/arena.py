"""One table under pgsieve's index and pgvector's, and the fastest plan of each at equal recall."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from pgvector import Bit, Vector
from pgvector.psycopg import register_vector

import pgsieve
from bench.harness import Session, seconds
from bench.shapes import base_and_queries

QUERIES = 100
TENANTS = 100

# An exact index is compared with a peer that misses one row in a hundred.
HIGHEST_PEER_RECALL = 0.99

EFFORTS = {
    "hnsw": ("hnsw.ef_search", (1, 5, 10, 15, 25, 40, 65, 100, 160, 250, 400, 650, 1000)),
    "ivfflat": ("ivfflat.probes", (1, 2, 3, 5, 8, 13, 20, 32, 50, 80, 130, 200, 320)),
}


@dataclass(frozen=True)
class Kind:
    name: str
    type: str
    operator: str
    operator_class: str
    method: str
    metric: str
    parameter: Callable[[np.ndarray], object]

    def values(self, vectors: np.ndarray) -> np.ndarray:
        return vectors > 0 if self.type == "bit" else vectors


CODES = Kind("codes", "bit", "<~>", "bit_hamming_ops", "mih", "hamming", Bit)
VECTORS = Kind("vectors", "vector", "<->", "vector_l2_ops", "scann", "l2", Vector)

Distances = list[list[float]]


@dataclass(frozen=True)
class Search:
    k: int = 10
    where: str = ""

    def sql(self, kind: Kind, query: str = "%b") -> str:
        return f"SELECT v {kind.operator} {query} FROM items {self.where} ORDER BY 1 LIMIT {self.k}"


class Arena:
    """A kept server remembers the table and the peers' indexes, which take minutes to build."""

    def __init__(
        self, session: Session, kind: Kind, shape: str, rows: int, width: int = 128, parts: int = 0
    ) -> None:
        self.session, self.kind = session, kind
        self.title = f"{kind.name} of {width:,}, {shape}, {rows:,} rows"
        self.schema = f"{kind.name}_{shape}_{rows}_{width}_{parts}"
        self.peers = ["hnsw", "ivfflat"] if rows <= 100_000 else ["ivfflat"]
        self.settings: dict[str, object] = {}
        base, self.queries = map(kind.values, base_and_queries(shape, rows, width, QUERIES))
        self.parameters = [kind.parameter(query) for query in self.queries]
        self.reconnect()
        if self.db.execute("SELECT to_regclass('items')").fetchone() == (None,):
            with self.db.transaction():
                self._create(base, parts)
            self.db.execute("VACUUM ANALYZE items")
        self.db.execute("DROP INDEX IF EXISTS ours")
        self.db.execute(self._create_index("ours", kind.method))

    def _create_index(self, name: str, method: str) -> str:
        return f"CREATE INDEX {name} ON items USING {method} (v {self.kind.operator_class})"

    def _create(self, base: np.ndarray, parts: int) -> None:
        columns = f"id int, tenant int, v {self.kind.type}({base.shape[1]})"
        split = "PARTITION BY HASH (id)" if parts else ""
        self.db.execute(f"CREATE SCHEMA {self.schema}; CREATE TABLE items ({columns}) {split}")
        for part in range(parts):
            bounds = f"WITH (MODULUS {parts}, REMAINDER {part})"
            self.db.execute(f"CREATE TABLE items_{part} PARTITION OF items FOR VALUES {bounds}")
        ids = np.arange(len(base))
        self.table().add(ids, base, tenant=ids % TENANTS)
        self.db.execute("CREATE INDEX ON items (tenant)")
        lists = round((len(base) / max(parts, 1)) ** 0.5)
        for method in self.peers:
            options = f" WITH (lists = {lists})" if method == "ivfflat" else ""
            self.db.execute(self._create_index(method, method) + options)

    def table(self) -> pgsieve.Table:
        database = pgsieve.connect(self.db, progress=False)
        return database.table("items", key="id", column="v", metric=self.kind.metric)

    def reconnect(self, **settings: object) -> None:
        self.settings = {"search_path": f"{self.schema},public", **settings}
        self.own, self.other = (Session(self.session.server, **self.settings) for _ in range(2))
        self.db = self.own.db
        register_vector(self.db)

    def use(self, method: str, **settings: object) -> None:
        """Hides the other methods' indexes from the planner, and takes a new connection."""
        self.db.execute(
            """UPDATE pg_index SET indisvalid = amname IN ('btree', %s)
               FROM pg_class JOIN pg_am ON pg_am.oid = relam
               WHERE pg_class.oid = indexrelid AND relnamespace = %s::regnamespace""",
            [method, self.schema],
        )
        self.db.close()
        self.other.db.close()
        self.reconnect(**settings)

    def one_by_one(self, search: Search, count: int) -> Distances:
        fetch = partial(self.own.fetch, search.sql(self.kind))
        return [[row[0] for row in fetch([query])] for query in self.parameters[:count]]

    def peer_plans(self, method: str, search: Search) -> Iterator[str]:
        """Sets up each effort in turn. The planner is made to use the index."""
        setting, efforts = EFFORTS[method]
        forced = {f"{method}.iterative_scan": "relaxed_order", "enable_sort": "off"}
        for effort in efforts:
            self.use(method, **forced, **{setting: effort})
            yield f"{method}, {effort}"


Runner = Callable[[Arena, Search, int], Distances]


def recall(found: Distances, truth: Distances) -> float:
    """Any row as near as the last true one counts."""
    hits = sum(d <= true[-1] + 1e-6 for row, true in zip(found, truth, strict=True) for d in row)
    return hits / sum(map(len, truth))


def contest(
    arena: Arena,
    work: str = "",
    search: Search = Search(),
    run: Runner = Arena.one_by_one,
    our_run: Runner | None = None,
    **our_settings: object,
) -> None:
    """pgsieve has its default settings and its planner's choice. pgvector gets its best plan."""
    count = QUERIES if search.k < 1000 else 20

    def time_of(runner: Runner, queries: int) -> float:
        return min(seconds(partial(runner, arena, search, queries)) for _ in range(3)) / queries

    arena.use(arena.kind.method, **{"pgsieve.recall": 1})
    truth = arena.one_by_one(search, count)
    arena.use(arena.kind.method, **our_settings)
    our_recall = recall((our_run or run)(arena, search, count), truth)
    ours = time_of(our_run or run, count)

    arena.use("btree")
    if recall(arena.one_by_one(search, 2), truth[:2]) != 1:
        raise RuntimeError("an exact search and a sequential scan disagree")
    peers = {"no vector index": time_of(run, 2 if ours > 2e-4 else 10)}
    for method in arena.peers:
        for plan in arena.peer_plans(method, search):
            if time_of(run, 2) > 2 * min(peers.values()):
                break
            found = recall(arena.one_by_one(search, count), truth)
            if found >= min(our_recall, HIGHEST_PEER_RECALL):
                peers[f"{plan}, recall {found:.2f}"] = time_of(run, count)
                break
    title = ", ".join(filter(None, [arena.title, work, f"recall {our_recall:.2f}"]))
    arena.session.compare(title, ours, peers, 1)
