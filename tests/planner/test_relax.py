"""Only a scan that feeds a LIMIT is approximate, and its rows still come in order."""

import numpy as np
import pytest

from tests.support.embeddings import Embeddings, clustered_vectors
from tests.support.queries import (
    by_forced_index,
    by_seqscan,
    column,
    last_scan,
    plan_nodes,
    sieve_scans,
)

ROWS = 12_000


@pytest.fixture
def items(db):
    """At the lowest recall, so that many rows come late."""
    vectors = clustered_vectors(np.random.default_rng(2), ROWS, 48, spread=3)
    db.execute("SET pgsieve.recall = 0.1; SET enable_seqscan = off")
    db.execute("CREATE TABLE tenants (tenant int PRIMARY KEY, name text)")
    db.execute("INSERT INTO tenants SELECT n, n FROM generate_series(0, 999) n; ANALYZE tenants")
    return Embeddings(db, vectors).load().create_index()


def approximate(db, query):
    """For each scan of ours in the plan, whether EXPLAIN marks it."""
    return ["approximate" in scan.get("Index Cond", "") for scan in sieve_scans(db, query)]


def assert_in_order(rows, count):
    assert len({row[0] for row in rows}) == len(rows) == count
    assert [row[1] for row in rows] == sorted(row[1] for row in rows)


RELAXED = [
    "SELECT id, {d} FROM items ORDER BY 2 LIMIT 30",
    "SELECT id, {d} FROM items ORDER BY 2 LIMIT 30 OFFSET 50",
    "SELECT id, {d} FROM items ORDER BY 2, id LIMIT 30",
    "SELECT id, {d} FROM items ORDER BY 2 LIMIT 30 FOR UPDATE",
    "SELECT id, {d}, random() FROM items WHERE tenant % 3 = 0 ORDER BY 2 LIMIT 30",
    "SELECT id, {d} FROM items WHERE {d} < 100 ORDER BY 2 LIMIT 30",
    "SELECT id, {d}, name FROM items JOIN tenants USING (tenant) ORDER BY 2 LIMIT 30",
    "SELECT *, rank() OVER (ORDER BY d) FROM (SELECT id, {d} d FROM items ORDER BY 2 LIMIT 30) s",
    "SELECT id, d FROM (SELECT id, {d} AS d FROM items) pulled_up ORDER BY d LIMIT (SELECT 30)",
]

EXACT = [
    "SELECT id, {d} FROM items ORDER BY 2",
    "SELECT id, {d} FROM items ORDER BY 2 LIMIT ALL OFFSET 5",
    "SELECT id, {d} FROM items ORDER BY 2 FETCH FIRST 30 ROWS WITH TIES",
    "SELECT id, ntile(500) OVER (ORDER BY {d}) FROM items ORDER BY {d} LIMIT 30",
    "SELECT DISTINCT ON ({d}) id FROM items ORDER BY {d} LIMIT 30",
    "SELECT {d}, count(*) FROM items GROUP BY 1 ORDER BY 1 LIMIT 30",
    "SELECT id, generate_series(1, 2) FROM items ORDER BY {d} LIMIT 30",
    "SELECT * FROM (SELECT id FROM items ORDER BY {d}) unlimited LIMIT 30",
    "SELECT min({d}) FROM items",
]


def test_scans_that_feed_a_limit_are_approximate_and_still_in_order(db, items):
    for shape in RELAXED:
        query = shape.format(d=items.distance(-items.vectors[0]))
        assert approximate(db, query) == [True], shape
        rows = by_forced_index(db, query)
        assert_in_order(rows, 30)
        assert [row[0] for row in rows] != [row[0] for row in by_seqscan(db, query)], shape


def test_every_other_use_of_the_order_is_exact(db, items):
    for shape in EXACT:
        query = shape.format(d=items.distance(-items.vectors[0]))
        assert approximate(db, query) == [False], shape
        rows, expected = by_forced_index(db, query), by_seqscan(db, query)
        assert rows[:40] == expected[:40], shape
        assert len(rows) == len(expected)


def test_offset_pages_share_no_row_and_leave_none_out(db, items):
    limits = [f"LIMIT {size} OFFSET {start}" for start, size in [(0, 10), (10, 10), (20, 4980)]]
    pages = [
        by_forced_index(db, items.nearest(items.vectors[0], limit))
        for limit in [*limits, "LIMIT 99999 OFFSET 5000"]
    ]
    for page, size in zip(pages, (10, 10, 4980, ROWS - 5000), strict=True):
        assert_in_order(page, size)
    assert len({row[0] for page in pages for row in page}) == ROWS


def test_offset_pages_share_no_row_when_ties_are_broken_by_id(db, items):
    for vector in items.vectors[:5]:
        ordered = f"SELECT id FROM items ORDER BY {items.distance(-vector)}, id"
        pages = [by_forced_index(db, f"{ordered} LIMIT 10 OFFSET {10 * n}") for n in range(10)]
        assert len({row for page in pages for row in page}) == 100


@pytest.mark.parametrize("shape", ["{}", "SELECT * FROM ({}) nearest"])
def test_where_current_of_changes_the_row_that_was_fetched(db, items, shape):
    query = shape.format(items.nearest(items.vectors[0], "LIMIT 10 FOR UPDATE"))
    assert approximate(db, query) == [True]
    with db.transaction():
        db.execute(f"DECLARE nearest CURSOR FOR {query}")
        for _ in range(10):
            fetched = column(db, "FETCH nearest")
            assert column(db, "DELETE FROM items WHERE CURRENT OF nearest RETURNING id") == fetched


def test_marker_written_by_hand_holds_for_every_row(db, items):
    query = "SELECT count(*) FROM items WHERE v ~? (SELECT NULL::text)"
    assert by_forced_index(db, query) == by_seqscan(db, query) == [(ROWS,)]


def test_limit_is_filled_with_live_rows_and_then_with_nulls(db, items):
    db.execute("CREATE INDEX ON items (tenant)")  # rules out heap-only updates
    db.execute("DELETE FROM items WHERE id >= 600; UPDATE items SET v = NULL WHERE id < 3")
    for _ in range(5):
        db.execute("UPDATE items SET tenant = tenant + 1")
    assert_in_order(by_forced_index(db, items.nearest(items.vectors[9])), 10)
    rows = by_forced_index(db, items.nearest(items.vectors[9], "LIMIT 599"))
    assert_in_order(rows[:597], 597)
    assert [row[1] for row in rows[597:]] == [None, None]


def test_partitions_are_relaxed_under_a_merge_or_alone(db, items):
    db.execute("CREATE TABLE parts (LIKE items) PARTITION BY RANGE (tenant)")
    for number in range(16):  # the first is large, and the last empty
        bounds = f"FROM ({number and 650 + 25 * (number - 1)}) TO ({650 + 25 * number})"
        db.execute(f"CREATE TABLE parts_{number} PARTITION OF parts FOR VALUES {bounds}")
    db.execute("INSERT INTO parts TABLE items; ANALYZE parts")
    db.execute("CREATE INDEX ON parts USING scann (v vector_l2_ops)")
    for where, scans in [("", 16), ("WHERE tenant < 500", 1)]:
        query = items.nearest(items.vectors[0], "LIMIT 30", where).replace("items", "parts")
        assert approximate(db, query) == [True] * scans
        assert ("Merge Append" in [node["Node Type"] for node in plan_nodes(db, query)]) == (
            not where
        )
        assert_in_order(by_forced_index(db, query), 30)


@pytest.mark.parametrize("mode", ["auto", "force_generic_plan"])
def test_prepared_statement_stays_relaxed_and_follows_the_setting(db, items, mode):
    db.execute(f"SET plan_cache_mode = {mode}; RESET enable_seqscan")
    db.execute("PREPARE q (vector, int) AS SELECT id, v <-> $1 FROM items ORDER BY 2 LIMIT $2")
    call = f"EXECUTE q ('{(-items.vectors[0]).tolist()}', 30)"
    runs = [(db.execute(call).fetchall(), last_scan(db).candidates) for _ in range(8)]
    assert runs == runs[:1] * 8
    assert approximate(db, call) == [True]

    db.execute("SET pgsieve.recall = 0.99")
    db.execute(call)
    assert last_scan(db).candidates > runs[0][1]

    db.execute("SET pgsieve.recall = 1")
    assert approximate(db, call) == [False]
    assert db.execute(call).fetchall() == by_seqscan(
        db, items.nearest(-items.vectors[0], "LIMIT 30")
    )


def test_first_query_of_a_new_connection_is_relaxed(connect, items):
    plan = column(connect(), f"EXPLAIN {items.nearest(items.vectors[0])}")
    assert "approximate" in "".join(plan)
