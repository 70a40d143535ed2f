"""Seeded vectors, and a table of them with a scann index and NumPy's answers."""

from dataclasses import dataclass

import numpy as np
from pgvector import HalfVector, Vector

OPERATORS = {"l2": "<->", "ip": "<#>", "cosine": "<=>"}


def clustered_vectors(rng, rows, dimensions, spread=1.0):
    """Overlapping clusters whose variance falls off by direction, as that of embeddings does."""
    scales = (1 + np.arange(dimensions) / 8) ** -0.5
    centers = rng.standard_normal((rows // 200 + 2, dimensions))
    noise = spread * rng.standard_normal((rows, dimensions))
    return ((centers[rng.integers(len(centers), size=rows)] + noise) * scales).astype(np.float32)


def as_literal(vector):
    return f"[{','.join(map(repr, vector.tolist()))}]"


@dataclass
class Embeddings:
    """The table items (id, tenant, v). A row's id is its place in `vectors`."""

    db: object
    vectors: np.ndarray
    metric: str = "l2"
    type: str = "vector"

    def __post_init__(self):
        self.db.execute("DROP TABLE IF EXISTS items")
        columns = f"id int, tenant int, v {self.type}({self.vectors.shape[1]})"
        self.db.execute(f"CREATE TABLE items ({columns})")

    def load(self, start=0, stop=None, tenants=None):
        wrap = Vector if self.type == "vector" else HalfVector
        with self.db.cursor().copy("COPY items FROM STDIN (FORMAT binary)") as copy:
            copy.set_types(["int4", "int4", "bytea"])
            for row in range(len(self.vectors))[start:stop]:
                tenant = row % 1000 if tenants is None else int(tenants[row])
                copy.write_row((row, tenant, wrap(self.vectors[row]).to_binary()))
        self.db.execute("ANALYZE items")
        return self

    def create_index(self, options="", columns=()):
        key = ", ".join([f"v {self.type}_{self.metric}_ops", *columns])
        self.db.execute(f"CREATE INDEX items_idx ON items USING scann ({key}) {options}")
        return self

    def distance(self, query):
        return f"(v {OPERATORS[self.metric]} '{as_literal(query)}')"

    def nearest(self, query, limit="LIMIT 10", where=""):
        return f"SELECT id, {self.distance(query)} AS d FROM items {where} ORDER BY d {limit}"

    def true_order(self, queries):
        vectors = self.vectors.astype(np.float64)
        if self.metric == "cosine":
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        scores = -2 * queries @ vectors.T + (self.metric == "l2") * (vectors**2).sum(axis=1)
        return scores.argsort(axis=1)
