"""scann's exact answers, on every type, distance and awkward vector, and its errors."""

import numpy as np
import psycopg
import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from tests.support.embeddings import OPERATORS, Embeddings, as_literal, clustered_vectors
from tests.support.queries import (
    assert_same_ranking,
    assert_same_rows,
    buffers_used,
    by_forced_index,
    by_index,
    by_seqscan,
    distances,
    last_scan,
    sieve_scans,
    value,
    verify,
)

for_metrics = pytest.mark.parametrize("metric", OPERATORS)


@pytest.fixture
def rng():
    return np.random.default_rng(11)


def assert_exact(db, items, query):
    """Rankings of any length and ranges agree with a sequential scan."""
    db.execute("SET pgsieve.recall = 1")
    ranking = assert_same_ranking(db, items.nearest(query, ""), run=by_forced_index)
    assert_same_ranking(db, items.nearest(query), run=by_forced_index)
    radius = f"'{ranking[min(25, len(ranking) - 1)][1]!r}'::float8"
    for condition in (
        f"{items.distance(query)} <= {radius}",
        f"-{items.distance(query)} > -{radius}",
    ):
        assert_same_rows(db, f"SELECT id FROM items WHERE {condition}", run=by_forced_index)

    db.execute("RESET pgsieve.recall")
    relaxed = by_forced_index(db, items.nearest(query, f"LIMIT {len(ranking) + 1}"))
    assert sorted(row[0] for row in relaxed) == sorted(row[0] for row in ranking)
    assert distances(relaxed) == distances(ranking)


@pytest.mark.parametrize(
    ("dimensions", "type", "metric"),
    [
        (1, "vector", "l2"),
        (1, "halfvec", "cosine"),
        (3, "vector", "ip"),
        (385, "vector", "cosine"),
        (385, "halfvec", "ip"),
        (3072, "halfvec", "l2"),
        (4096, "vector", "ip"),
        (16000, "halfvec", "cosine"),
    ],
)
def test_any_number_of_dimensions_is_indexed_as_it_is(db, rng, dimensions, type, metric):
    vectors = clustered_vectors(rng, 2110, dimensions)
    items = Embeddings(db, vectors[1:], metric, type).load(stop=2100).create_index().load(2100)
    verify(db, "items_idx")
    nearest = items.nearest(vectors[0])
    found = by_forced_index(db, nearest)
    db.execute("SET pgsieve.recall = 1")
    expected = assert_same_ranking(db, nearest, run=by_forced_index)
    assert sum(row[1] <= expected[-1][1] for row in found) >= 8
    assert last_scan(db).probes > 0
    within = f"SELECT id FROM items WHERE {items.distance(vectors[0])} <= {expected[-1][1]!r}"
    assert len(assert_same_rows(db, within, run=by_forced_index)) >= 10


DISTORTIONS = {
    "lengths that vary": lambda rng, x: x * np.exp(3 * rng.standard_normal((len(x), 1))),
    "far from zero": lambda rng, x: x + 300 * rng.standard_normal(x.shape[1]),
    "sparse": lambda rng, x: x * (rng.random(x.shape) < 0.1),
    "zero vectors": lambda rng, x: x * (rng.random((len(x), 1)) < 0.8),
    "few distinct": lambda rng, x: x[rng.integers(rng.choice([1, 7, 300]), size=len(x))],
    "whole numbers": lambda rng, x: np.round(3 * x),
    "outliers": lambda rng, x: x * rng.choice([1, 1e9, 1e-9], (len(x), 1), p=[0.99, 0.005, 0.005]),
    "overflow and underflow": lambda rng, x: (
        x * 10.0 ** rng.choice([0, 0, 0, 25, -25], (len(x), 1))
    ),
    "all huge": lambda rng, x: x * 1e10,
    "all tiny": lambda rng, x: x * 1e-11,
}


@seed(1)
@settings(max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    metric=st.sampled_from(list(OPERATORS)),
    dimensions=st.sampled_from([1, 2, 3, 7, 33, 70]),
    distortions=st.lists(st.sampled_from(list(DISTORTIONS)), min_size=1, max_size=2),
    data_seed=st.integers(0, 1000),
)
def test_answers_are_exact_whatever_the_vectors(db, metric, dimensions, distortions, data_seed):
    rng = np.random.default_rng(data_seed)
    vectors = clustered_vectors(rng, 2400, dimensions).astype(np.float64)
    for name in distortions:
        vectors = DISTORTIONS[name](rng, vectors)
    vectors = vectors.clip(-1e38, 1e38).astype(np.float32)
    items = Embeddings(db, vectors[1:], metric).load(stop=2300).create_index().load(2300)
    verify(db, "items_idx")
    for query in vectors[:2]:
        assert_exact(db, items, query)


@for_metrics
def test_exact_search_reads_few_rows_of_the_table_in_many_dimensions(db, rng, metric):
    vectors = clustered_vectors(rng, 10_010, 384, spread=1.3)
    items = Embeddings(db, vectors[10:], metric).load().create_index()
    db.execute("SET pgsieve.recall = 1; SET enable_seqscan = off")
    table_pages = 0
    for query, order in zip(vectors, items.true_order(vectors[:10]), strict=False):
        assert [row[0] for row in by_forced_index(db, items.nearest(query))] == list(order[:10])
        table_pages += (buffers_used(db, items.nearest(query)) - last_scan(db).pages) / 10
    assert table_pages < 300


def test_exact_search_of_all_rows_scans_each_leaf_once(db, rng):
    """The leaves overlap, so the nearest row opens far ones, which the later rows need."""
    vectors = clustered_vectors(rng, 6000, 64, spread=0.6)
    items = Embeddings(db, vectors[1:]).load().create_index()
    assert_same_ranking(db, items.nearest(vectors[0], ""), run=by_forced_index)
    by_forced_index(db, items.nearest(vectors[0], ""))
    assert last_scan(db).rechecked == len(items.vectors)
    assert 0 < last_scan(db).candidates <= len(items.vectors)


@for_metrics
def test_zero_and_extreme_vectors_rank_as_in_a_sequential_scan(db, rng, metric):
    vectors = clustered_vectors(rng, 3000, 24)
    for first, factor in enumerate([0, 1e30, 1e-30]):
        vectors[first::50] *= factor
    items = Embeddings(db, vectors, metric).load(stop=2900).create_index().load(2900)
    db.execute("INSERT INTO items VALUES (-1, 0, NULL)")
    for query in vectors[:4]:
        assert_exact(db, items, query)


@pytest.mark.parametrize(
    ("metric", "condition"),
    [
        ("l2", "{d} < {r}"),
        ("l2", "{r} >= {d}"),
        ("l2", "{d} BETWEEN {r} - 0.5 AND {r}"),
        ("l2", "{d} / 2 + 1 < {r} / 2 + 1"),
        ("l2", "{d} < (SELECT {r})"),
        ("cosine", "1 - {d} > 1 - {r}"),
        ("cosine", "(SELECT 1 - {r}) <= 1 - {d}"),
        ("cosine", "(1 - {d}) * 100 > (100 - 100 * {r})::real"),
        ("ip", "{d} * -1 > (SELECT -{r})"),
        ("ip", "-{d} >= -{r}"),
    ],
)
def test_range_conditions_use_the_index_and_lose_no_row(db, rng, metric, condition):
    vectors = clustered_vectors(rng, 20_000, 32)
    vectors[5:8] = 0  # their cosine similarity is NaN, which exceeds every threshold
    items = Embeddings(db, vectors[1:], metric).load().create_index()
    radius = by_seqscan(db, items.nearest(vectors[0], "LIMIT 1 OFFSET 40"))[0][1]
    where = "WHERE " + condition.format(d=items.distance(vectors[0]), r=f"({radius!r}::float8)")
    rows = assert_same_rows(db, f"SELECT id FROM items {where}")
    assert len(rows) >= 10
    assert last_scan(db).returned < 100

    db.execute("SET pgsieve.recall = 0.1")
    assert len(by_index(db, items.nearest(vectors[0], "", where))) == len(rows)

    db.execute("SET pgsieve.recall = 1")
    assert len(by_index(db, items.nearest(vectors[0], "LIMIT 500", where))) == len(rows)
    assert last_scan(db).returned < 100


def test_conditions_that_keep_far_rows_are_left_to_the_executor(db, rng):
    vectors = clustered_vectors(rng, 3000, 8)
    distance = Embeddings(db, vectors, "cosine").load().create_index().distance(vectors[0])
    db.execute("SET enable_seqscan = off")
    for condition in ("1 - {} < 0.2", "{} * -1 < -0.5", "1 / ({} + 1) < 0.7", "{} * 0 < 1"):
        assert not sieve_scans(db, f"SELECT id FROM items WHERE {condition.format(distance)}")


def test_radius_may_come_from_a_joined_column(db, rng):
    Embeddings(db, clustered_vectors(rng, 10_000, 32)).load().create_index()
    db.execute("CREATE TABLE probes AS SELECT id, v, 3 + id / 10.0 AS r FROM items WHERE id < 12")
    db.execute("ANALYZE probes")
    join = "SELECT p.id, i.id FROM probes p JOIN items i ON i.v <-> p.v <= p.r"
    assert len(assert_same_rows(db, join)) > 12
    assert last_scan(db).searches == 12


def test_cast_to_halfvec_is_indexed_and_close_calls_use_the_expression(db, rng):
    vectors = clustered_vectors(rng, 3000, 40)
    Embeddings(db, vectors).load()
    db.execute("ALTER TABLE items ADD added int DEFAULT 1, DROP tenant")
    db.execute("CREATE INDEX ON items USING scann (((v + v)::halfvec(40)) halfvec_cosine_ops)")
    db.execute("UPDATE items SET added = 2 WHERE id % 3 = 0")
    distance = f"(v + v)::halfvec(40) <=> '{as_literal(vectors[0])}'"
    query = f"SELECT id, {distance} FROM items ORDER BY 2"
    assert len(assert_same_ranking(db, query, run=by_forced_index)) == 3000
    assert by_index(db, f"{query} LIMIT 3")[0][0] == 0


def test_executor_reads_no_long_vector_that_the_search_has_read(db, rng):
    vectors = clustered_vectors(rng, 1502, 600)
    items = Embeddings(db, vectors[2:]).load().create_index()
    own, other = items.distance(vectors[0]), items.distance(vectors[1])
    db.execute("SET pgsieve.recall = 1")

    def vectors_read(columns):
        query = f"SELECT {own}, {columns} FROM items ORDER BY 1 LIMIT 10"
        reads = """SELECT pg_stat_get_xact_numscans(indexrelid) FROM pg_index, pg_class c
                   WHERE c.oid = 'items'::regclass AND indrelid = reltoastrelid"""
        with db.transaction():
            before = value(db, reads)
            rows = by_forced_index(db, query)
            count = value(db, reads) - before
        assert rows == by_seqscan(db, query)
        return count

    assert vectors_read(f"{other} + 1") >= vectors_read(f"{own} + 1") + 8


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("{create} WITH (m = 16)", "Drop it"),
        ("{create} WITH (ef_construction = 64)", "Drop it"),
        ("{create} WITH (lists = 100)", "Drop it"),
        ("{create} WITH (recall = 1.5)", "between"),
        ("{create} WITH (recall = 0)", "between"),
        ("{create} WITH (leaves = 5)", 'unrecognized parameter "leaves"'),
        ("SET pgsieve.recall = 95", "outside the valid range"),
        ("CREATE INDEX ON t USING scann (v)", "no default operator class"),
        ("CREATE INDEX ON t USING scann (v vector_l1_ops)", "does not exist"),
        ("INSERT INTO t VALUES ('[1,2]')", "3 dimensions, not 2"),
        ("SELECT * FROM t ORDER BY v <-> '[1,2]' LIMIT 1", "different vector dimensions"),
        ("SELECT * FROM t WHERE v <-> '[1,2]' < 1", "different vector dimensions"),
        ("SELECT * FROM t WHERE v <->@ ROW(7, 1::float8)", "must be of type vector"),
    ],
)
def test_bad_input_gets_an_error_that_names_the_cause(db, statement, message):
    create = "CREATE INDEX ON t USING scann (v vector_l2_ops)"
    db.execute(f"CREATE TABLE t (v vector); INSERT INTO t VALUES ('[1,2,3]'); {create}")
    db.execute("SET enable_seqscan = off")
    with pytest.raises(psycopg.DatabaseError, match=message):
        db.execute(statement.format(create=create))
