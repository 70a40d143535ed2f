"""The stated recall holds: the mean miss rate is at most 1.4 times the one asked for."""

import numpy as np
import pytest

from tests.support.embeddings import OPERATORS, Embeddings, as_literal, clustered_vectors
from tests.support.queries import (
    buffers_used,
    by_forced_index,
    by_index,
    index_state,
    last_scan,
    plan_nodes,
    value,
)

TOLERANCE = 1.4
QUERIES = 500


def make_data(rows=30_000, dimensions=96, spread=1.5):
    vectors = clustered_vectors(np.random.default_rng(3), rows + QUERIES, dimensions, spread)
    return vectors[QUERIES:], vectors[:QUERIES]


def miss_rate(items, queries, order, k=10, where=""):
    """`order` lists, for each query, the rows that qualify, nearest first."""
    nearest = f"SELECT id FROM items {where} ORDER BY v {OPERATORS[items.metric]} q LIMIT {k}"
    batch = f"SELECT id FROM unnest(%s::vector[]) q, LATERAL ({nearest}) hit"
    rows = by_forced_index(items.db, batch, [[as_literal(query) for query in queries]])
    found = np.reshape(rows, (len(queries), k))
    return 1 - np.mean([np.isin(*pair) for pair in zip(found, order[:, :k], strict=False)])


def assert_recall(items, queries, ks=(1, 10)):
    order = items.true_order(queries)
    for recall in (0.9, 0.95, 0.99):
        items.db.execute(f"SET pgsieve.recall = {recall}")
        for k in ks:
            missed = miss_rate(items, queries[: 20_000 // k], order, k)
            assert missed <= TOLERANCE * (1 - recall), f"k = {k}, recall {recall}"


@pytest.mark.parametrize("metric", OPERATORS)
def test_recall_holds_for_any_limit_and_for_unlike_queries(db, metric):
    vectors, queries = make_data()
    items = Embeddings(db, vectors, metric).load().create_index()
    assert_recall(items, queries, ks=(1, 10, 100, 1000))
    assert_recall(items, np.random.default_rng(4).standard_normal(queries.shape))
    assert_recall(items, (queries + queries[::-1]) / 2)


@pytest.mark.parametrize(
    ("metric", "distort"),
    [
        ("ip", lambda rng, x: x * np.exp(0.7 * rng.standard_normal((len(x), 1)))),
        ("ip", lambda rng, x: x * np.exp(0.15 * rng.standard_normal((len(x), 1)))),
        ("ip", lambda rng, x: np.abs(x)),
        ("cosine", lambda rng, x: x + 3),
        ("l2", lambda rng, x: x[:, :3]),
        ("l2", lambda rng, x: x + 200 * rng.standard_normal(x.shape[1])),
        ("l2", lambda rng, x: x * (rng.random(x.shape) < 0.1)),
    ],
    ids=[
        "long tail",
        "uneven",
        "positive",
        "narrow cone",
        "3 dimensions",
        "far from zero",
        "sparse",
    ],
)
def test_recall_holds_for_awkward_distributions(db, metric, distort):
    vectors = distort(np.random.default_rng(5), np.vstack(make_data(12_000))).astype(np.float32)
    items = Embeddings(db, vectors[:-QUERIES], metric).load().create_index()
    assert_recall(items, vectors[-QUERIES:])


@pytest.mark.parametrize("metric", OPERATORS)
def test_rows_far_from_zero_are_still_searched_by_leaves(db, metric):
    vectors = np.vstack(make_data(12_000, spread=1))
    vectors += 40 * vectors.std() * np.random.default_rng(5).standard_normal(96, np.float32)
    items = Embeddings(db, vectors[:-QUERIES], metric).load().create_index()
    assert_recall(items, vectors[-100:], ks=(10,))
    assert last_scan(db).rechecked / 100 < 3000


def with_one_long_row(factor):
    return lambda rng, x: np.vstack([x[:7], x[7] * factor, x[8:]])


def with_equal_rows(value):
    def distort(rng, x):
        x[:-QUERIES][rng.random(len(x) - QUERIES) < 0.4] = value(x)
        x[-QUERIES::2] = value(x) + x[-QUERIES::2] / 4
        return x

    return distort


def recall_and_work(db, vectors, metric):
    """Recall goes by distance, since rows may tie. The work is the pages, the table's included."""
    items = Embeddings(db, vectors[:-QUERIES], metric).load().create_index()
    queries, found, buffers = vectors[-100:], 0, 0
    for query, order in zip(queries, items.true_order(queries), strict=True):
        tenth = value(
            db,
            f"SELECT {items.distance(query)} FROM (SELECT %s::vector) t (v)",
            [as_literal(items.vectors[order[9]])],
        )
        found += sum(distance <= tenth for _, distance in by_index(db, items.nearest(query)))
        buffers += buffers_used(db, items.nearest(query))
    return found / (10 * len(queries)), buffers


@pytest.mark.parametrize(
    ("metric", "distortions"),
    [
        (
            "ip",
            [with_one_long_row(1e10), with_one_long_row(1e6), with_equal_rows(lambda x: x[0] * 2)],
        ),
        (
            "l2",
            [
                lambda rng, x: x + 200 * x.std() * rng.standard_normal(x.shape[1]),
                lambda rng, x: x + 1000 * x.std(),
                with_one_long_row(1e10),
                with_equal_rows(lambda x: x[0].copy()),
                with_equal_rows(lambda x: 0),
            ],
        ),
    ],
)
def test_odd_rows_and_shifts_cost_neither_recall_nor_work(db, metric, distortions):
    clean = np.vstack(make_data(12_000, spread=1))
    _, clean_work = recall_and_work(db, clean, metric)
    for number, distort in enumerate(distortions):
        vectors = distort(np.random.default_rng(5), clean.copy()).astype(np.float32)
        recall, work = recall_and_work(db, vectors, metric)
        assert recall >= 0.94, number
        assert work <= 1.5 * clean_work, number


def test_equal_rows_all_come_back_under_a_long_limit(db):
    vectors, _ = make_data(3000)
    vectors[::2] = vectors[0]
    items = Embeddings(db, vectors).load().create_index()
    db.execute("DELETE FROM items WHERE id < 200")
    rows = by_forced_index(db, items.nearest(vectors[0], "LIMIT 1400"))
    assert sorted(row[0] for row in rows) == list(range(200, 3000, 2))


def test_near_duplicates_do_not_make_the_calibration_careless(db):
    originals, queries = make_data(600)
    noise = np.random.default_rng(6).standard_normal((600 * 40, 96), np.float32) / 100
    items = Embeddings(db, np.repeat(originals, 40, axis=0) + noise).load().create_index()
    assert_recall(items, queries, ks=(10, 100))


def test_lower_recall_does_less_work(db):
    vectors, queries = make_data(spread=1)
    items = Embeddings(db, vectors).load().create_index()
    order, work = items.true_order(queries[:50]), []
    for recall in (0.8, 0.95, 0.999, 1):
        db.execute(f"SET pgsieve.recall = {recall}")
        missed = miss_rate(items, queries[:50], order)
        work.append(last_scan(db).candidates / 50)
    assert missed == 0
    assert work == sorted(set(work))
    assert work[1] < len(vectors) / 20


@pytest.mark.parametrize("share", [0.1, 0.01])
def test_recall_holds_under_a_filter(db, share):
    vectors, queries = make_data()
    items = Embeddings(db, vectors, "cosine").load().create_index()
    order = items.true_order(queries[:200])
    kept = order[order % 1000 < 1000 * share].reshape(len(order), -1)
    missed = miss_rate(items, queries[:200], kept, where=f"WHERE tenant < {1000 * share}")
    assert missed <= TOLERANCE * 0.05


def test_rare_tenant_far_from_the_query_gets_a_full_answer_by_the_cheaper_plan(db):
    vectors, queries = make_data()
    tenants = np.zeros(len(vectors))
    tenants[((vectors - vectors[0]) ** 2).sum(axis=1).argsort()[:30]] = 7
    items = Embeddings(db, vectors).load(tenants=tenants).create_index()
    queries = queries[((queries - vectors[0]) ** 2).sum(axis=1).argsort()[-40:]]
    order = items.true_order(queries)
    kept = order[tenants[order] == 7].reshape(len(order), -1)
    assert miss_rate(items, queries, kept, where="WHERE tenant = 7") <= TOLERANCE * 0.05

    db.execute("CREATE INDEX by_tenant ON items (tenant)")
    rare = items.nearest(queries[0], where="WHERE tenant = 7")
    assert "by_tenant" in [node.get("Index Name") for node in plan_nodes(db, rare)]
    assert len(by_index(db, items.nearest(queries[0], where="WHERE tenant = 0"))) == 10


def test_index_grown_from_empty_has_the_recall_at_once_and_the_speed_after_vacuum(db):
    vectors, queries = make_data(100_000, 48, spread=1)
    items = Embeddings(db, vectors).create_index().load()
    assert index_state(db, "items_idx").segments > 1
    assert_recall(items, queries[:300])

    def work_after(statement):
        db.execute(statement)
        assert_recall(items, queries[:300], ks=(10,))
        return last_scan(db).candidates + 4 * last_scan(db).scanned

    db.execute("SET maintenance_work_mem = '16MB'")
    merged = work_after("VACUUM items")
    db.execute("RESET maintenance_work_mem")
    assert merged < 1.3 * work_after("REINDEX INDEX items_idx")


def test_recall_comes_from_the_index_option_unless_it_is_set(connect):
    vectors, queries = make_data(10_000)
    items = Embeddings(connect(), vectors).load().create_index("WITH (recall = 0.999)")

    def work(*statements):
        db = connect()
        for statement in statements:
            db.execute(statement)
        by_index(db, items.nearest(queries[0]))
        return last_scan(db).candidates

    from_option = work()
    assert from_option == work("SET pgsieve.recall = 0.999")
    assert from_option == work("SET pgsieve.recall = 0.5", "RESET pgsieve.recall")
    overridden = work("SET pgsieve.recall = 0.95")
    assert overridden < from_option
    assert work("ALTER INDEX items_idx RESET (recall)") == overridden
