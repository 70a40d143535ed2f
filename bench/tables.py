"""The table items (id, tenant, v) of codes or vectors, on which the SQL contenders work."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pgvector import Bit, Vector
from pgvector.psycopg import register_vector

import pgsieve
from bench.harness import Session, seconds

K = 10
BUILD_MEMORY = "2GB"  # HNSW's graph must fit

# What a user turns up for more recall, and the steps that the benchmarks take.
EFFORTS = {
    "scann": ("pgsieve.recall", (0.5, 0.7, 0.8, 0.87, 0.92, 0.95, 0.97, 0.982, 0.99, 0.995, 0.998)),
    "hnsw": ("hnsw.ef_search", (1, 5, 10, 14, 20, 28, 40, 56, 80, 120, 180, 270, 400, 650, 1000)),
    "ivfflat": ("ivfflat.probes", (1, 2, 3, 5, 8, 12, 20, 32, 50, 80, 130, 200, 320)),
    "vchordrq": ("vchordrq.probes", tuple(round(4 * 1.6**step) for step in range(16))),
}

type Found = Sequence[Sequence[Sequence[float]]]  # for each query, its ids and their distances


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
FINGERPRINTS = Kind("jaccard", "bit", "<%%>", "bit_jaccard_ops", "mih", "jaccard", Bit)
VECTORS = Kind("vectors", "vector", "<->", "vector_l2_ops", "scann", "l2", Vector)
PRODUCTS = Kind("products", "vector", "<#>", "vector_ip_ops", "scann", "inner_product", Vector)
ANGLES = Kind("angles", "vector", "<=>", "vector_cosine_ops", "scann", "cosine", Vector)


@dataclass(frozen=True)
class Search:
    k: int = K
    where: str = ""

    def sql(self, kind: Kind, query: str = "%b") -> str:
        columns = f"id, v {kind.operator} {query} AS distance"
        return f"SELECT {columns} FROM items {self.where} ORDER BY distance LIMIT {self.k}"


NEAREST = Search()


def recall(
    found: Iterable[Sequence[float]], true: Sequence[Sequence[float]], slack: float
) -> float:
    """From distances. Any row as near as the last true one counts, as some sets have duplicates."""
    pairs = zip(found, true, strict=True)
    return sum(d <= row[-1] + slack for near, row in pairs for d in near) / sum(map(len, true))


class ItemTable:
    """In a schema and on a connection of its own. A kept server remembers it."""

    def __init__(self, session: Session, schema: str, kind: Kind, **settings: object) -> None:
        self.server, self.schema, self.kind = session.server, schema, kind
        self.connect(**settings)

    def connect(self, **settings: object) -> None:
        self.settings = {"search_path": f"{self.schema},public", **settings}
        self.session = Session(self.server, **self.settings)
        self.db = self.session.db
        register_vector(self.db)

    def value(self, query: str) -> object:
        return self.db.execute(query).fetchall()[0][0]

    def set(self, name: str, setting: object) -> None:
        self.db.execute("SELECT set_config(%s, %s, false)", [name, str(setting)])

    def create(
        self, width: int, key: str = "", layout: str = "", further: Sequence[str] = ()
    ) -> None:
        columns = ", ".join([f"id int {key}, tenant int, v {self.kind.type}({width})", *further])
        self.db.execute(f"DROP SCHEMA IF EXISTS {self.schema} CASCADE; CREATE SCHEMA {self.schema}")
        self.db.execute(f"CREATE TABLE items ({columns}) {layout}")

    def fill_once(self, values: np.ndarray, tenants: int, key: str = "", parts: int = 0) -> None:
        """A row's id is its place in `values`. Its tenant has a B-tree."""
        if self.value(f"SELECT to_regclass('{self.schema}.items')") is not None:
            return
        with self.db.transaction():
            self.create(values.shape[1], key, "PARTITION BY HASH (id)" if parts else "")
            for part in range(parts):
                bounds = f"WITH (MODULUS {parts}, REMAINDER {part})"
                self.db.execute(f"CREATE TABLE items_{part} PARTITION OF items FOR VALUES {bounds}")
            ids = np.arange(len(values))
            self.client().add(ids, values, tenant=ids % tenants)
            self.db.execute("CREATE INDEX items_tenant ON items (tenant)")
        self.db.execute("VACUUM ANALYZE items")
        self.db.execute("CHECKPOINT")

    def client(self) -> pgsieve.Table:
        database = pgsieve.connect(self.db, progress=False)
        return database.table("items", key="id", column="v", metric=self.kind.metric)

    def build(self, method: str, options: str = "", name: str = "", columns: str = "") -> float:
        """Replaces the index items_NAME, or items_METHOD, and returns the time taken."""
        index, key = f"items_{name or method}", f"v {self.kind.operator_class}"
        key += columns and f", {columns}"
        create = f"CREATE INDEX {index} ON items USING {method} ({key}) {options}"
        self.db.execute(f"DROP INDEX IF EXISTS {index}")
        return seconds(lambda: self.db.execute(create))

    def build_once(self, method: str, rows: int, options: str = "", name: str = "") -> float:
        """For peers, which take minutes: a kept server remembers the index and its build time."""
        index = f"items_{name or method}"
        remembered = f"SELECT obj_description(to_regclass('{index}'))::float8"
        if self.value(remembered) is None:
            self.set("maintenance_work_mem", BUILD_MEMORY)
            if method == "ivfflat":
                options = f"WITH (lists = {round(rows**0.5)})"
            taken = self.build(method, options, name)
            self.db.execute(f"COMMENT ON INDEX {index} IS '{taken}'")
            self.db.execute("CHECKPOINT")
        return self.value(remembered)

    def index_bytes(self, method: str) -> int:
        return self.value(f"SELECT pg_relation_size('items_{method}')")

    def efforts(self, method: str, steps: slice = slice(None)) -> Iterator[float]:
        """Sets each effort in turn."""
        setting, efforts = EFFORTS[method]
        for effort in efforts[steps]:
            self.set(setting, effort)
            yield effort

    def one_by_one(self, statement: str, queries: Iterable[object]) -> Found:
        execute = self.db.cursor(binary=True).execute
        answers = (execute(statement, [query], prepare=True).fetchall() for query in queries)
        return [list(zip(*rows, strict=True)) or [(), ()] for rows in answers]

    def batch(self, search: Search, queries: Iterable[object], on: Session | None = None) -> Found:
        """All queries in one statement. The time includes encoding them and reading the rows."""
        array_type = "varbit[]" if self.kind.type == "bit" else "vector[]"
        one = search.sql(self.kind, "q")
        statement = f"""SELECT hits.* FROM unnest(%b::{array_type}) q, LATERAL (
            SELECT array_agg(id), array_agg(distance) FROM ({one}) one) hits"""
        return (on or self.session).fetch(statement, [list(queries)])
