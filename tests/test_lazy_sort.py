"""Long vectors are read back only to settle close calls, and the rows still come in order."""

import numpy as np
import psycopg
import pytest

from embeddings import OPERATORS, Embeddings, as_literal, clustered_vectors
from support import by_forced_index, by_seqscan, column, plan_nodes, settings, value

DIMENSIONS = 520


def is_lazy(db, query, parameters=None):
    nodes = plan_nodes(db, query, parameters)
    return "pgsieve sort" in [node.get("Custom Plan Provider") for node in nodes]


def make_items(db, vectors, metric="l2"):
    """At the lowest recall, so that many rows come late."""
    items = Embeddings(db, vectors, metric).load(tenants=np.arange(len(vectors)) % 10)
    db.execute("SET pgsieve.recall = 0.1; SET enable_seqscan = off")
    return items.create_index()


@pytest.fixture
def items(db):
    return make_items(db, clustered_vectors(np.random.default_rng(1), 2100, DIMENSIONS, spread=3))


def assert_same_as_sorted(db, shape, distance):
    """Selecting the distance brings back the ordinary sort, which must give the same rows."""
    lazy, plain = (shape.format(d=distance, also=also) for also in ("", f", {distance}"))
    assert is_lazy(db, lazy), shape
    assert not is_lazy(db, plain), shape
    found, expected = by_forced_index(db, lazy), by_forced_index(db, plain)
    distances = {row[:-1]: repr(row[-1]) for row in expected}
    assert sorted(found) == sorted(row[:-1] for row in expected), shape
    assert [distances[row] for row in found] == [repr(row[-1]) for row in expected], shape


@pytest.mark.parametrize("metric", OPERATORS)
def test_rows_come_in_the_order_of_the_operators_values(db, metric):
    rng = np.random.default_rng(2)
    vectors = clustered_vectors(rng, 2100, DIMENSIONS, spread=3)
    vectors[1::4] = vectors[::4] + 1e-5 * rng.standard_normal((525, DIMENSIONS))
    vectors[2::4] = vectors[::4]
    items = make_items(db, vectors, metric)
    for query in rng.standard_normal((10, DIMENSIONS)):
        shape = "SELECT id {also} FROM items ORDER BY {d} LIMIT 100"
        assert_same_as_sorted(db, shape, items.distance(query))


def test_filters_and_select_lists(db, items):
    db.execute("CREATE INDEX ON items (tenant)")
    for shape in [
        "SELECT id, tenant, v::text {also} FROM items ORDER BY {d} LIMIT 10",
        "SELECT id, 1 - {d}, 0::float8, (SELECT id + 1) {also} FROM items ORDER BY {d} LIMIT 10",
        "SELECT id {also} FROM items WHERE tenant = 3 ORDER BY {d} LIMIT 10",
        "SELECT id {also} FROM items WHERE now() > 'epoch' AND id % 2 = 0 ORDER BY {d} LIMIT 10",
        "SELECT id {also} FROM items WHERE {d} < 30 ORDER BY {d} LIMIT 10",
        "SELECT id {also} FROM items WHERE {d} < -1 ORDER BY {d} LIMIT 10",
    ]:
        assert_same_as_sorted(db, shape, items.distance(items.vectors[0]))
    nearest = f"FROM items ORDER BY {items.distance(items.vectors[0])} LIMIT 10"
    assert is_lazy(db, f"SELECT random(), random() {nearest}")
    assert len({*np.ravel(by_forced_index(db, f"SELECT random(), random() {nearest}"))}) == 20


def test_other_shapes_keep_the_ordinary_sort(db, items):
    for shape in [
        "SELECT id FROM items ORDER BY {d} LIMIT 101",
        "SELECT id FROM items ORDER BY {d} LIMIT 10 OFFSET 25",
        "SELECT id FROM items ORDER BY {d} LIMIT (SELECT 10)",
        "SELECT id FROM items ORDER BY {d}, id LIMIT 10",
        "SELECT id FROM items ORDER BY {d} LIMIT 10 FOR UPDATE",
        "SELECT id FROM items, generate_series(1, 2) ORDER BY {d} LIMIT 10",
    ]:
        assert not is_lazy(db, shape.format(d=items.distance(items.vectors[0]))), shape


def test_extreme_undefined_and_missing_distances_come_in_order(db):
    vectors = clustered_vectors(np.random.default_rng(3), 60, DIMENSIONS)
    for first, factor in enumerate([0, 1e30, 1e-30]):
        vectors[first::10] *= factor
    items = make_items(db, vectors, "cosine")
    db.execute("INSERT INTO items VALUES (-1, 0, NULL), (-2, 0, NULL)")
    shape = "SELECT id {also} FROM items ORDER BY {d} LIMIT 100"
    for query in vectors[:4]:
        assert_same_as_sorted(db, shape, items.distance(query))
    assert_same_as_sorted(db, shape, "(v <=> (SELECT NULL::vector))")
    for limit in ("LIMIT 1", "LIMIT 1 OFFSET 100"):
        with pytest.raises(psycopg.DataError, match="different vector dimensions"):
            db.execute(f"SELECT id FROM items ORDER BY v <=> '[1,2]' {limit}")


@pytest.mark.parametrize("column_type", ["real", "float8"])
def test_column_that_is_equated_with_the_distance_gives_the_order(db, column_type):
    whole_numbers = np.random.default_rng(5).integers(100, size=(600, DIMENSIONS))
    items = make_items(db, whole_numbers.astype(np.float32), "ip")
    distance = items.distance(items.vectors[0])
    db.execute(f"ALTER TABLE items ADD score {column_type}; UPDATE items SET score = {distance}")
    query = f"SELECT id FROM items WHERE score = {distance} ORDER BY score LIMIT 20"
    score_of = dict(db.execute("SELECT id, score FROM items").fetchall())
    scores = [score_of[id] for (id,) in by_forced_index(db, query)]
    assert len(scores) == 20 and scores == sorted(scores)


def test_rescans_cursors_and_workers(db, items):
    queries = [[as_literal(query) for query in items.vectors[[0, 1, 1, 2]]]]
    batch = """SELECT ARRAY(SELECT id FROM items ORDER BY v <-> q LIMIT {})
               FROM unnest(%s::vector[]) q"""
    assert is_lazy(db, batch.format(10), queries)
    expected = column(db, batch.format("(SELECT 10)"), queries)
    assert column(db, batch.format(10), queries) == expected

    nearest = f"SELECT id FROM items ORDER BY {items.distance(items.vectors[0])} LIMIT 10"
    with settings(db, debug_parallel_query="on"):
        assert column(db, nearest) == expected[0]
    with settings(db, enable_material="off"):
        twice = f"SELECT id FROM generate_series(1, 2) n LEFT JOIN ({nearest}) s ON n > -id"
        assert column(db, twice) == expected[0] * 2
    with db.transaction():
        db.execute(f"DECLARE nearest SCROLL CURSOR FOR {nearest}")
        assert column(db, "FETCH ALL nearest") == expected[0]
        assert column(db, "FETCH BACKWARD ALL nearest") == expected[0][::-1]
        assert column(db, "FETCH ABSOLUTE 3 nearest") == [expected[0][2]]


def test_vectors_whose_order_is_plain_are_not_read_back(db):
    pixels = np.random.default_rng(4).integers(256, size=(300, DIMENSIONS)).astype(np.float32)
    pixels[:10] = pixels[0] // np.arange(1, 11)[:, None] // 2
    items = make_items(db, pixels)
    reads = """SELECT pg_stat_get_xact_tuples_fetched(indexrelid) FROM pg_index, pg_class
               WHERE indrelid = reltoastrelid AND pg_class.oid = 'items'::regclass"""
    query = f"SELECT id FROM items ORDER BY {items.distance(pixels[0] * 0)} LIMIT 10"
    with db.transaction():
        before = value(db, reads)
        found = by_forced_index(db, query)
        assert value(db, reads) == before
        assert found == by_seqscan(db, query)
        assert value(db, reads) > before
