"""Segments, the tail, merges and vacuum, for every kind of table and build."""

import struct
import threading

import psutil
import psycopg
import pytest

from tests.support.queries import (
    assert_same_ranking,
    assert_same_rows,
    by_forced_index,
    column,
    index_state,
    sieve_scans,
    value,
    verify,
)
from tests.support.subjects import MIH_BIT, ONE_FOR_EACH_METHOD, Items, for_subjects

for_each_method = for_subjects(ONE_FOR_EACH_METHOD)


def assert_sound(db, items):
    verify(db, "items_idx")
    for row in (0, len(items.keys) - 1):
        assert_same_ranking(db, items.nearest(row, "LIMIT 50"), run=by_forced_index)
        assert_same_rows(db, items.within(row), run=by_forced_index)


def index_bytes(db):
    return value(db, "SELECT pg_relation_size('items_idx')")


def load_in_batches(items, size, db=None, first=0):
    for start in range(first, len(items.keys), size):
        items.load(start, start + size, db)


@for_each_method
def test_index_grown_from_empty_is_sound_throughout_and_merged_by_vacuum(db, subject):
    items = Items(db, subject).create_index()
    assert_sound(db, items)
    load_in_batches(items, 300)
    grown = index_state(db, "items_idx")
    assert grown.rows == len(items.keys) and 1 < grown.segments < 16 and grown.tail_rows < 8000
    assert_sound(db, items)

    db.execute("VACUUM items")
    vacuumed = index_state(db, "items_idx")
    assert vacuumed.segments <= 2 and vacuumed.tail_rows == 0
    assert_sound(db, items)


def test_bulk_load_leaves_few_segments_and_little_waste(db):
    items = Items(db, MIH_BIT, rows=250_000).create_index().load()
    loaded = index_state(db, "items_idx")
    assert loaded.segments <= 4
    assert loaded.tail_rows < 3000 or db.info.server_version < 170000
    db.execute("VACUUM items")
    assert_sound(db, items)
    grown = index_bytes(db)
    db.execute("REINDEX INDEX items_idx")
    assert grown < 3 * index_bytes(db)


@for_each_method
def test_vacuum_keeps_reused_heap_slots_from_answering_for_their_old_rows(db, subject):
    items = Items(db, subject).load(0, 20_000).create_index().load(20_000, 20_500)
    db.execute("DELETE FROM items WHERE id % 10 = 0")
    db.execute("VACUUM items")
    assert index_state(db, "items_idx").dead_rows == 2000
    items.load(20_500, 23_000)
    assert_sound(db, items)

    db.execute("SELECT pgsieve_compact('items_idx')")
    compacted = index_state(db, "items_idx")
    assert compacted[:4] == (value(db, "SELECT count(*) FROM items"), 1, 0, 0)
    assert_sound(db, items)


@for_each_method
def test_churn_reuses_pages(db, subject):
    items = Items(db, subject, rows=8000).load().create_index()
    fresh, sizes = index_bytes(db), []
    for turn in range(8):
        db.execute("DELETE FROM items WHERE id %% 2 = %s", [turn % 2])
        db.execute("VACUUM items")
        db.execute("DELETE FROM items")
        load_in_batches(items, 1000)
        db.execute("VACUUM items")
        sizes.append(index_bytes(db))
    assert sizes[-1] <= 1.1 * sizes[3] and sizes[-1] < 5 * fresh
    assert_sound(db, items)


@for_each_method
def test_emptied_table_leaves_an_empty_index(db, subject):
    items = Items(db, subject, rows=5000).load().create_index()
    db.execute("DELETE FROM items")
    db.execute("VACUUM items")
    assert index_state(db, "items_idx")[:4] == (0, 0, 0, 0)
    assert_sound(db, items.load())


@for_each_method
@pytest.mark.parametrize("kind", ["UNLOGGED", "TEMPORARY"])
def test_unlogged_and_temporary_tables_are_indexed(db, subject, kind):
    items = Items(db, subject, kind=kind).load(0, 10_000).create_index().load(10_000)
    db.execute("DELETE FROM items WHERE id % 3 = 1")
    db.execute("VACUUM items")
    assert_sound(db, items)


def test_unlogged_index_comes_back_empty_and_usable_after_a_crash(start_server):
    server = start_server()
    with server.connect() as db:
        items = Items(db, MIH_BIT, rows=5000, kind="UNLOGGED").load().create_index()
    server.crash()
    server.start()
    with server.connect() as db:
        assert index_state(db, "items_idx").rows == 0
        assert_sound(db, items.load(db=db))


@for_each_method
def test_partial_index_holds_and_serves_only_its_rows(db, subject):
    items = Items(db, subject).load(0, 20_000).create_index(where="WHERE tenant < 500")
    items.load(20_000)
    assert index_state(db, "items_idx").rows == len(items.keys) // 2
    assert_same_ranking(db, items.nearest(where="WHERE tenant < 400"))
    assert_same_rows(db, f"{items.within()} AND tenant < 500")
    assert not sieve_scans(db, items.nearest()) and not sieve_scans(db, items.within())
    verify(db, "items_idx")


@for_each_method
def test_concurrent_build_takes_in_the_rows_that_arrive_meanwhile(db, connect, subject):
    items = Items(db, subject).load(0, 15_000)
    writer = threading.Thread(target=load_in_batches, args=[items, 50, connect(), 15_000])
    writer.start()
    items.create_index("CONCURRENTLY")
    db.execute("REINDEX INDEX CONCURRENTLY items_idx")
    writer.join()
    assert index_state(db, "items_idx").rows == len(items.keys)
    assert_sound(db, items)


def test_large_build_keeps_to_its_memory_shows_progress_and_can_be_cancelled(db, connect):
    db.execute("""CREATE UNLOGGED TABLE t AS SELECT uuid_send(md5(n::text)::uuid) AS code
                  FROM generate_series(1, 1500000) n""")
    builder = connect()
    builder.execute("SET maintenance_work_mem = '8MB'")
    backend = psutil.Process(builder.info.backend_pid)
    phases, private_bytes, outcome = set(), [], []
    progress = "SELECT phase, tuples_done FROM pg_stat_progress_create_index WHERE pid = %s"

    def build():
        with pytest.raises(psycopg.errors.QueryCanceled) as raised:
            builder.execute("CREATE INDEX ON t USING mih (code)")
        outcome.append(raised)

    thread = threading.Thread(target=build)
    thread.start()
    while thread.is_alive():
        memory = backend.memory_info()
        private_bytes.append(memory.rss - memory.shared)
        for phase, done in db.execute(progress, [backend.pid]):
            phases.add(phase)
            if phase.endswith("writing segment") and done > 300_000:
                builder.cancel()
        thread.join(0.002)
    assert outcome
    assert {"building index: reading table", "building index: writing segment"} <= phases
    assert max(private_bytes) - private_bytes[0] < 12 << 20  # the codes alone take 33 MB
    assert column(db, "SELECT indexname FROM pg_indexes WHERE tablename = 't'") == []


def test_unknown_format_version_is_an_error_that_says_what_to_do(start_server):
    server = start_server(ignore_checksum_failure=True)
    with server.connect() as db:
        items = Items(db, MIH_BIT, rows=5000).load().create_index()
        path = server.data_folder / value(db, "SELECT pg_relation_filepath('items_idx')")
    server.stop()
    with path.open("r+b") as file:
        file.seek(68)
        assert struct.unpack("=I", file.read(4)) == (2,)
        file.seek(68)
        file.write(struct.pack("=I", 99))
    server.start()
    with server.connect() as db:
        for statement in (items.nearest(), "INSERT INTO items VALUES (1, 1, NULL)", "VACUUM items"):
            with pytest.raises(psycopg.errors.FeatureNotSupported, match="version 99") as raised:
                db.execute(statement)
            assert "REINDEX" in raised.value.diag.message_hint
        db.execute("REINDEX INDEX items_idx")
        assert_sound(db, items)
