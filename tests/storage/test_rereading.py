"""Vacuum and pgsieve_compact read the table again for a method whose segments are lossy."""

import numpy as np
import pytest

from tests.support import faults
from tests.support.embeddings import Embeddings, clustered_vectors
from tests.support.faults import Event
from tests.support.queries import (
    assert_same_ranking,
    by_forced_index,
    index_state,
    notices_of,
    value,
    verify,
)

VACUUM = "VACUUM (INDEX_CLEANUP on) items"
COMPACT = "SELECT pgsieve_compact('items_idx')"

for_each_merge = pytest.mark.parametrize("merge", [VACUUM, COMPACT], ids=["vacuum", "compact"])


def indexed_items(db, rows, dimensions=96):
    db.execute("SET pgsieve.recall = 1")
    vectors = clustered_vectors(np.random.default_rng(3), rows, dimensions)
    return Embeddings(db, vectors).load().create_index()


def assert_exact(db, items):
    verify(db, "items_idx")
    for row, limit in [(0, "LIMIT 10"), (1, "LIMIT 10"), (2, "")]:
        assert_same_ranking(db, items.nearest(items.vectors[row], limit), run=by_forced_index)


def rows_read_by_searches(db, items):
    """An exact search reads the rows whose codes are too coarse to rank them."""
    fetched = "SELECT pg_stat_get_xact_blocks_fetched('items'::regclass)"
    with db.transaction():
        before = value(db, fetched)
        for query in items.vectors[:30]:
            by_forced_index(db, items.nearest(query))
        return value(db, fetched) - before


@for_each_merge
def test_errors_do_not_add_up_over_merges(db, merge):
    items = indexed_items(db, 2000)
    db.execute("CREATE INDEX ON items (tenant)")  # so that an update makes new entries
    for _ in range(10):
        db.execute("UPDATE items SET tenant = tenant + 1 WHERE id % 2 = 0")
        db.execute(merge)
        assert index_state(db, "items_idx").segments == 1
        db.execute(VACUUM)
    merged = rows_read_by_searches(db, items)
    assert_exact(db, items)
    db.execute("REINDEX INDEX items_idx")
    assert 0 < merged <= 1.1 * rows_read_by_searches(db, items)


@for_each_merge
def test_rows_that_the_table_no_longer_gives_survive_a_merge(db, connect, merge):
    items = indexed_items(db, 1500, 600)  # long enough for TOAST
    reader, writer = connect(), connect()
    db.execute("UPDATE items SET tenant = 0 WHERE id % 50 = 0")  # some are heap-only
    reader.execute("SET pgsieve.recall = 1; BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.execute("DELETE FROM items WHERE id % 10 = 0")
    db.execute("UPDATE items SET v = v + v WHERE id % 10 IN (1, 3)")
    writer.execute("BEGIN; UPDATE items SET v = v + v WHERE id % 10 = 2")

    db.execute(merge)
    assert index_state(db, "items_idx")[1:3] == (1, 0)
    assert value(reader, "SELECT count(*) FROM items") == 1500
    assert_exact(reader, items)
    writer.execute("ROLLBACK")
    assert_exact(db, items)


def test_merge_after_the_table_was_truncated_reads_no_page_past_its_end(db):
    items = indexed_items(db, 2000)
    pages = "SELECT pg_relation_size('items')"
    before = value(db, pages)
    db.execute("DELETE FROM items WHERE id >= 1600")
    db.execute(VACUUM)
    assert value(db, pages) < before and index_state(db, "items_idx").dead_rows == 400
    assert notices_of(db, COMPACT) == []
    assert_exact(db, items)


def test_vacuum_finishes_though_a_rows_toast_is_pruned_while_it_is_read(connect_faulty):
    db, other, warnings = connect_faulty(), connect_faulty(), []
    faults.install(db)
    for nth in (500, 501):  # one falls between a row's page and its TOAST
        indexed_items(db, 500, 600).load(0, 100)
        toast = value(db, "SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 'items'")
        with faults.paused(
            db, Event.UPKEEP_READ, nth, lambda: warnings.extend(notices_of(db, VACUUM))
        ):
            other.execute("DELETE FROM items")
            other.execute(f"VACUUM (TRUNCATE off, INDEX_CLEANUP off) {toast}")
        assert index_state(db, "items_idx")[:3] == (600, 1, 0)
    assert warnings and all("missing chunk" in warning for warning in warnings)


def index_expression(db, body):
    """The index's function runs `body` while the setting test.strict is on."""
    db.execute(f"""
        CREATE FUNCTION key_of(id int) RETURNS vector LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN
            IF current_setting('test.strict', true) = 'on' THEN {body}; END IF;
            RETURN ARRAY[id % 37, id % 101]::public.vector;
        END $$;
        CREATE TABLE items AS SELECT generate_series(1, 4000) AS id;
        CREATE INDEX items_idx ON items USING scann ((key_of(id)::vector(2)) vector_l2_ops);
        CREATE INDEX ON items (id); CREATE INDEX ON items (id);
        INSERT INTO items SELECT generate_series(4001, 5000);
        SET min_parallel_index_scan_size = 0; SET pgsieve.recall = 1; SET test.strict = on""")


@pytest.mark.parametrize("workers", [0, 1])
def test_vacuum_finishes_though_the_index_expression_fails(db, workers):
    index_expression(db, "PERFORM 1 / (id % 1500)")
    warnings = notices_of(db, f"VACUUM (PARALLEL {workers}) items")
    if workers == 0 or db.info.server_version >= 170000:
        assert warnings and all("division by zero" in warning for warning in warnings)
    assert index_state(db, "items_idx")[:3] == (5000, 1, 0)
    db.execute("RESET test.strict; SET enable_bitmapscan = off; SET enable_sort = off")
    verify(db, "items_idx")
    ranking = "SELECT id, key_of(id)::vector(2) <-> '[3, 3]' FROM items ORDER BY 2"
    assert_same_ranking(db, ranking, run=by_forced_index)


@for_each_merge
def test_merge_runs_the_index_expression_as_the_tables_owner(db, merge):
    index_expression(db, "IF id = 1 THEN RAISE WARNING 'as %', current_user; END IF")
    db.execute("ALTER TABLE items OWNER TO pg_monitor; SET max_parallel_maintenance_workers = 0")
    assert notices_of(db, merge) == ["as pg_monitor"]


def test_vacuum_reads_the_table_and_its_toast_through_its_ring(db):
    if db.info.server_version < 180000:
        pytest.skip("pg_buffercache evicts a relation from PostgreSQL 18")
    indexed_items(db, 1100, 600).load(0, 200)
    toast = value(db, "SELECT reltoastrelid FROM pg_class WHERE relname = 'items'")
    db.execute(f"CREATE EXTENSION pg_buffercache; SELECT pg_buffercache_evict_relation({toast})")
    db.execute("VACUUM (BUFFER_USAGE_LIMIT '128kB', PROCESS_TOAST off) items")
    assert index_state(db, "items_idx").segments == 1
    buffers = f"""SELECT count(*) FROM pg_buffercache
                  WHERE relfilenode = pg_relation_filenode({toast})"""
    assert value(db, buffers) < 40 < value(db, f"SELECT pg_relation_size({toast}) / 8192") / 8
    verify(db, "items_idx")
