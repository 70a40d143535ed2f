"""The table items (id, tenant, v) of codes or vectors, on which the SQL contenders work."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from pgvector import Bit, Vector
from pgvector.psycopg import register_vector

import pgsieve
from bench.harness import Session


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


@dataclass(frozen=True)
class Search:
    k: int = 10
    where: str = ""

    def sql(self, kind: Kind, query: str = "%b") -> str:
        return f"SELECT v {kind.operator} {query} FROM items {self.where} ORDER BY 1 LIMIT {self.k}"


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

    def create(self, width: int, key: str = "", layout: str = "") -> None:
        columns = f"id int {key}, tenant int, v {self.kind.type}({width})"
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

    def index_bytes(self) -> int:
        return self.value("SELECT pg_relation_size('items_v')")
