"""The index methods that the shared tests run against. A new method adds a Subject here."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pytest

from tests.support.data import (
    as_bigints,
    as_bit_strings,
    as_bytea,
    as_hyperspheres,
    as_vectors,
    clustered_bits,
    clustered_points,
)
from tests.support.embeddings import OPERATORS, as_literal, clustered_vectors
from tests.support.queries import copy_rows


@dataclass(frozen=True)
class Subject:
    name: str
    key_type: str
    query_type: str
    index: str  # what follows USING, for a column named `key`
    operator: str  # orders by distance
    condition: str  # matches a few rows near {query}
    make: Callable  # (rng, rows) -> (keys, queries), as text; queries[i] is near keys[i]
    many_rows: int = 30_000  # enough for several seals and a merge
    setup: list = field(default_factory=list)  # statements that make its answers exact

    def literal(self, query):
        return f"'{query}'::{self.query_type}"

    def distance(self, query, key="key"):
        return f"{key} {self.operator} {query}"

    def near(self, query, key="key"):
        return self.condition.format(key=key, query=query)


def _codes(bits, spell):
    def make(rng, rows):
        codes = spell(clustered_bits(rng, rows, bits))
        return codes, codes

    return make


def _mih(name, sql_type, bits, spell):
    condition = f"{{key}} <~> {{query}} <= {bits // 12}"
    return Subject(name, sql_type, sql_type, "mih (key)", "<~>", condition, _codes(bits, spell))


MIH_BIGINT = _mih("mih-bigint", "bigint", 64, as_bigints)
MIH_BIT = _mih("mih-bit", "bit(128)", 128, as_bit_strings)
MIH_BYTEA = _mih("mih-bytea", "bytea", 256, as_bytea)
MIH_JACCARD = Subject(
    "mih-jaccard",
    "bit(512)",
    "bit(512)",
    "mih (key bit_jaccard_ops)",
    "<%>",
    "{key} <%> {query} <= 0.2",
    _codes(512, as_bit_strings),
)


def _scann(sql_type, metric, radius):
    def make(rng, rows):
        vectors = clustered_vectors(rng, rows, 24)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        literals = [as_literal(vector) for vector in vectors.astype(np.float64).round(4)]
        return literals, literals

    operator = OPERATORS[metric]
    return Subject(
        f"scann-{sql_type}-{metric}",
        f"{sql_type}(24)",
        sql_type,
        f"scann (key {sql_type}_{metric}_ops)",
        operator,
        f"{{key}} {operator} {{query}} <= {radius}",
        make,
        setup=["SET pgsieve.recall = 1"],
    )


SCANN_L2 = _scann("vector", "l2", 0.65)
SCANN_IP = _scann("vector", "ip", -0.8)
SCANN_HALF_COSINE = _scann("halfvec", "cosine", 0.2)


def _spheres(rng, rows):
    centers = clustered_points(rng, rows, 24)
    return as_hyperspheres(centers, 1.5, rng.choice([0.6, 1.5], rows)), as_vectors(centers + 0.01)


RBV = Subject("rbv", "hypersphere(24)", "vector", "rbv (key)", "<->", "{key} @> {query}", _spheres)

ONE_FOR_EACH_METHOD = [MIH_BIT, RBV, SCANN_L2]
ONE_FOR_EACH_FORMAT = [*ONE_FOR_EACH_METHOD, MIH_JACCARD]  # it has its own segments and searcher


def with_columns(subject, columns):
    return replace(subject, index=f"{subject.index.removesuffix(')')}, {columns})")


# The same methods, for tests of faults. One of them has a filter column too.
SOME_WITH_COLUMNS = [with_columns(MIH_BIT, "tenant"), RBV, SCANN_L2]
ALL_SUBJECTS = [
    *ONE_FOR_EACH_METHOD,
    MIH_BIGINT,
    MIH_BYTEA,
    MIH_JACCARD,
    SCANN_IP,
    SCANN_HALF_COSINE,
]


def for_subjects(subjects):
    return pytest.mark.parametrize("subject", subjects, ids=lambda subject: subject.name)


class Items:
    """The table items (id, tenant, key), with seeded rows. `tenant` is id % 1000."""

    def __init__(self, db, subject, rows=None, kind="", partitioning=""):
        self.db, self.subject = db, subject
        self.keys, self._queries = subject.make(np.random.default_rng(7), rows or subject.many_rows)
        self.prepare(db)
        db.execute(
            f"CREATE {kind} TABLE items (id int, tenant int, key {subject.key_type}) {partitioning}"
        )

    def prepare(self, connection):
        for statement in self.subject.setup:
            connection.execute(statement)
        return connection

    def load(self, start=0, stop=None, db=None):
        ids = range(len(self.keys))[start:stop]
        copy_rows(db or self.db, "items", ((i, i % 1000, self.keys[i]) for i in ids))
        return self

    def create_index(self, how="", where=""):
        self.db.execute(f"CREATE INDEX {how} items_idx ON items USING {self.subject.index} {where}")
        self.db.execute("ANALYZE items")
        return self

    def query(self, row=0):
        """A literal near that row."""
        return self.subject.literal(self._queries[row])

    def nearest(self, row=0, limit="LIMIT 10", where=""):
        distance = self.subject.distance(self.query(row))
        return f"SELECT id, {distance} FROM items {where} ORDER BY {distance} {limit}"

    def within(self, row=0):
        return f"SELECT id FROM items WHERE {self.subject.near(self.query(row))}"
