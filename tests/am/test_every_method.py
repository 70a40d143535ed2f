"""What users have run into with other indexes, where a method's own tests do not cover it."""

import threading

import psutil
import pytest
from psycopg import errors

from tests.support import faults
from tests.support.faults import Event
from tests.support.queries import (
    assert_same_ranking,
    assert_same_rows,
    by_forced_index,
    column,
    last_scan,
)
from tests.support.subjects import MIH_JACCARD, ONE_FOR_EACH_FORMAT, RBV, Items, for_subjects
from tests.support.workload import POOL_ROWS, Workload

for_each_method = for_subjects(ONE_FOR_EACH_FORMAT)


@for_each_method
def test_index_grown_from_empty_does_a_fresh_ones_work_after_vacuum(db, subject):
    def work():
        total = 0
        for row in range(20):
            by_forced_index(db, items.within(row))
            total += last_scan(db).candidates + last_scan(db).scanned + last_scan(db).rechecked
        return total

    items = Items(db, subject).create_index()
    for start in range(0, len(items.keys), 1000):
        items.load(start, start + 1000)
    db.execute("VACUUM items")
    grown = work()
    db.execute("REINDEX INDEX items_idx")
    assert 0 < grown < 1.5 * work()


@for_each_method
def test_self_join_searches_once_for_each_row(db, subject):
    Items(db, subject, rows=1000).load().create_index()
    near = subject.near("center(a.key)" if subject is RBV else "a.key", key="b.key")
    query = f"SELECT a.id, b.id FROM items a JOIN items b ON {near} AND a.id < b.id"
    assert assert_same_rows(db, query, run=by_forced_index)
    assert last_scan(db).searches == 1000


@for_subjects([MIH_JACCARD, RBV])
def test_each_way_to_write_a_radius_loses_no_row(db, subject):
    """rbv has no index condition for a distance, and serves only the order."""
    items = Items(db, subject, rows=3000).load().create_index()
    db.execute("CREATE TABLE radii AS SELECT 0.15::float8 AS radius; ANALYZE radii")
    distance = subject.distance(items.query())
    order = f"ORDER BY {distance}" if subject is RBV else ""
    for near in ("{} < 0.15", "0.15 >= {}", "{} BETWEEN 0 AND 0.15", "{} <= radius"):
        query = f"SELECT id FROM items WHERE {near.format(distance)} {order}"
        assert (0,) in assert_same_rows(
            db, f"SELECT id FROM radii, LATERAL ({query}) near", run=by_forced_index
        )


@pytest.mark.parametrize("dimensions", [1, 3, 385, 3072, 4096])
def test_spheres_of_any_dimensions_are_indexed_as_they_are(db, dimensions):
    point = f"ARRAY(SELECT random() + n * 0 FROM generate_series(1, {dimensions}))::vector"
    db.execute(f"""SELECT setseed(0);
        CREATE TABLE t AS SELECT n, hypersphere({point}, 0.3) key FROM generate_series(1, 60) n;
        CREATE INDEX ON t USING rbv (key)""")
    query = "(SELECT center(key) FROM t WHERE n = 1)"
    assert (1,) in assert_same_rows(
        db, f"SELECT n FROM t WHERE key @> {query}", run=by_forced_index
    )
    assert_same_ranking(db, f"SELECT n, key <-> {query} FROM t ORDER BY 2", run=by_forced_index)


def test_inner_products_that_overflow_lie_within_an_infinite_radius(db):
    db.execute("""CREATE TABLE t (n int, key vector(1));
                  INSERT INTO t VALUES (1, '[3e38]'), (2, '[1]'), (3, '[-3e38]');
                  CREATE INDEX ON t USING scann (key vector_ip_ops)""")
    for radius, count in [("-Infinity", 1), ("Infinity", 3)]:
        query = f"SELECT n FROM t WHERE key <#> '[3e38]' <= '{radius}'"
        for order in ("", "ORDER BY key <#> '[3e38]'"):
            assert len(assert_same_rows(db, f"{query} {order}", run=by_forced_index)) == count


def test_large_build_of_spheres_keeps_to_its_memory_and_shows_progress(db, connect, run):
    workload = Workload(db, RBV, run.rng)
    workload.create_table(db, "UNLOGGED")
    db.execute(f"""INSERT INTO items SELECT id, 0, n, key
                   FROM generate_series(1, 400000) id JOIN pool ON n = id % {POOL_ROWS}""")
    builder = connect()
    builder.execute("SET maintenance_work_mem = '8MB'; SELECT pgsieve_kernel()")
    backend, phases, private_bytes = psutil.Process(builder.info.backend_pid), set(), []
    thread = threading.Thread(target=workload.create_index, args=[builder])
    thread.start()
    while thread.is_alive():
        memory = backend.memory_info()
        private_bytes.append(memory.rss - memory.shared)
        progress = f"SELECT phase FROM pg_stat_progress_create_index WHERE pid = {backend.pid}"
        phases.update(column(db, progress))
        thread.join(0.002)
    assert column(db, "SELECT rows FROM pgsieve_indexes") == [400_000]
    assert {"building index: reading table", "building index: writing segment"} <= phases
    assert max(private_bytes) - private_bytes[0] < 12 << 20  # the entries alone take 28 MB


@for_each_method
def test_vacuum_of_half_the_rows_writes_less_than_a_build(connect_faulty, subject):
    db = connect_faulty()
    faults.install(db)
    items = Items(db, subject).load()
    build = faults.count_events(db, Event.WRITE, items.create_index)
    db.execute("DELETE FROM items WHERE id % 2 = 0")
    vacuum = "VACUUM (TRUNCATE off) items"  # to shrink the file, it would write the rows twice
    assert faults.count_events(db, Event.WRITE, lambda: db.execute(vacuum)) < 0.7 * build


@for_each_method
def test_every_kernel_writes_the_same_pages(db, subject):
    Items(db, subject, rows=10_000).load().create_index()
    db.execute("CREATE EXTENSION pageinspect")
    payloads = """SELECT md5(string_agg(substr(get_raw_page('items_idx', block), 65), ''))
                  FROM generate_series(1, pg_relation_size('items_idx') / 8192 - 1) block"""
    best = column(db, payloads)
    for kernel in ("plain", "neon", "avx2", "avx512"):
        try:
            db.execute(f"SET pgsieve.kernel = {kernel}")
        except errors.InvalidParameterValue:
            continue
        db.execute("REINDEX INDEX items_idx")
        assert column(db, payloads) == best, kernel
