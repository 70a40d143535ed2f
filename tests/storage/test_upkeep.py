"""Merges keep within their means: a segment's size, the disk, the buffers and the cost delay."""

from functools import partial

import psycopg
import pytest

from tests.support import faults
from tests.support.faults import Action, Event
from tests.support.queries import by_forced_index, index_state, notices_of, value, verify
from tests.support.servers import wait_until
from tests.support.shapes import OpenScan
from tests.support.soak import long_form
from tests.support.subjects import (
    MIH_BIT,
    ONE_FOR_EACH_METHOD,
    RBV,
    SCANN_L2,
    for_subjects,
)
from tests.support.workload import Workload, index_pages

VACUUM = "VACUUM (INDEX_CLEANUP on) items"
COMPACT = "SELECT pgsieve_compact('items_idx')"

for_each_method = for_subjects(ONE_FOR_EACH_METHOD)


class Table:
    """The workload's table on a server that can be made to fail, and the rows that it must hold."""

    def __init__(self, connect, subject, rng):
        self.connect, self.rng, self.db = connect, rng, connect()
        faults.install(self.db)
        self.workload = Workload(self.db, subject, rng)

    def start(self, rows):
        self.writer = self.workload.start(self.db, self.rng, rows)
        return self.db

    def session(self):
        return self.workload.prepare(self.connect())

    def insert(self, rows):
        self.writer.commit(self.db, lambda: self.writer.insert(self.db, rows))

    def delete(self, where):
        for (id,) in self.db.execute(f"DELETE FROM items WHERE {where} RETURNING id"):
            del self.writer.rows[id]

    def leave_file_sparse(self):
        """The next vacuum has a segment with tombstones to move to the front, and a file to cut."""
        self.start(20_000)
        self.delete("id < 18000")
        self.db.execute("VACUUM (TRUNCATE off) items")
        self.delete("id % 10 = 0")
        return index_pages(self.db)

    def state(self):
        return index_state(self.db, "items_idx")

    def assert_sound(self):
        verify(self.db, "items_idx")
        assert self.workload.rows_by_index(self.db) == self.writer.rows


@pytest.fixture
def table(connect_faulty, subject, run):
    return Table(connect_faulty, subject, run.rng)


@for_each_method
@pytest.mark.parametrize("statement", [VACUUM, COMPACT], ids=["vacuum", "compact"])
def test_segments_of_the_greatest_size_lose_their_dead_rows_and_merge_if_they_fit(table, statement):
    table.db.execute("SELECT fault_limit_segments(3000)")
    db = table.start(12_000)
    assert table.state().segments == 5  # one is for NULLs

    for where, most_segments in [("id % 3 = 0", 5), ("id % 3 = 1", 3)]:
        table.delete(where)
        db.execute(VACUUM)
        db.execute(statement)
        assert table.state().dead_rows == 0
        assert table.state().segments <= most_segments
        table.assert_sound()


@pytest.mark.parametrize(
    ("subject", "limit"),
    [(SCANN_L2, "disk"), (MIH_BIT, "quota"), (RBV, "temporary files")],
    ids=lambda value: getattr(value, "name", None),
)
def test_vacuum_short_of_room_finishes_and_merges_what_fits(table, limit):
    db = table.start(40_000)
    for _ in range(3):
        table.insert(300)
        db.execute(VACUUM)
    table.insert(300)
    table.delete("id % 2 = 0")
    before, pages = table.state(), index_pages(db)
    free = pages // 4
    if limit == "temporary files":
        db.execute("SET maintenance_work_mem = '1MB'; SET temp_file_limit = '100kB'")
    else:
        db.execute("SELECT fault_limit_disk(%s, %s)", [free, limit == "quota"])

    now = value(db, "SELECT pg_current_xact_id()::text::int")
    (warning,) = notices_of(table.db, "VACUUM (FREEZE, INDEX_CLEANUP on) items")
    assert '"items_idx" lacks the disk space' in warning
    assert value(db, "SELECT relfrozenxid::text::int FROM pg_class WHERE relname = 'items'") > now
    assert table.state().segments < before.segments
    assert index_pages(db) - pages < max(free / 2, 64)
    db.execute("RESET temp_file_limit; SELECT fault_limit_disk(-1, false)")
    table.assert_sound()

    assert notices_of(table.db, VACUUM) == []
    assert table.state().dead_rows == 0
    table.assert_sound()


@for_subjects([MIH_BIT])
def test_many_merges_that_each_fit_do_not_fill_the_disk_together(table):
    table.db.execute("SELECT fault_limit_segments(1000)")
    db = table.start(40_000)
    table.delete("id % 3 = 0")
    pages, reader = index_pages(db), table.session()
    db.execute("SELECT fault_limit_disk(%s, false)", [free := pages // 3])
    with reader.transaction():
        scan = OpenScan(reader, table.workload.ranking(table.rng))  # so that no page is reused
        assert notices_of(table.db, VACUUM)
        scan.finish()
    assert 0 < index_pages(db) - pages < free * 3 / 4
    table.assert_sound()


@for_subjects([MIH_BIT])
def test_merge_that_outgrows_its_inputs_stops_short_of_a_full_disk(table):
    table.db.execute("SELECT fault_limit_segments(1000)")  # too few rows for hash tables
    db = table.start(30_000)
    pages = index_pages(db)
    db.execute("SELECT fault_limit_segments(1000000)")
    db.execute("SELECT fault_limit_disk(%s, false)", [free := 3 * pages])
    assert notices_of(table.db, "VACUUM (TRUNCATE off) items")
    assert pages < index_pages(db) - pages < free * 0.9
    table.assert_sound()


def test_vacuum_leaves_room_for_sorting_filter_columns(connect_faulty):
    """The segment holds the long value once, but the sorts take 2 kB for each row that has it."""
    db = connect_faulty()
    faults.install(db)
    db.execute("""CREATE TABLE items WITH (autovacuum_enabled = off) AS
                  SELECT n::bigint,
                         CASE WHEN n % 10 = 0 THEN n::text ELSE repeat('x', 1000) END AS path
                  FROM generate_series(1, 8000) n;
                  CREATE INDEX items_idx ON items USING mih (n, path);
                  DELETE FROM items WHERE n % 3 = 0;
                  SET maintenance_work_mem = '1MB'""")
    db.execute("SELECT fault_limit_disk(1000, false)")
    (warning,) = notices_of(db, VACUUM)
    assert "lacks the disk space" in warning

    db.execute("SELECT fault_limit_disk(3000, false); SET temp_file_limit = '14MB'")
    assert notices_of(db, VACUUM) == []
    assert index_state(db, "items_idx").dead_rows == 0


@for_subjects([RBV])
def test_vacuum_finishes_on_a_full_disk_if_the_tail_has_no_dead_row(table):
    db = table.start(5000)
    table.insert(100)
    table.delete("id < 2000")
    db.execute("SELECT fault_limit_disk(0, false)")
    assert notices_of(table.db, VACUUM)
    assert table.state().rows == 3100
    table.assert_sound()


@for_each_method
def test_vacuums_merge_sleeps_for_its_cost_without_the_tail_lock(table):
    def reset():
        table.start(8000)
        table.insert(2000)

    vacuum = partial(table.db.execute, VACUUM)
    table.db.execute("SET vacuum_cost_delay = 0.01; SET vacuum_cost_limit = 100")
    reset()
    sleeps = faults.count_events(table.db, Event.COST_DELAY, vacuum)
    table.db.execute("REINDEX INDEX items_idx")
    assert sleeps > index_pages(table.db) / 10  # five written pages use up the limit

    reset()
    with faults.paused(table.db, Event.COST_DELAY, sleeps // 2, vacuum):
        tail_locks = "SELECT count(*) FROM pg_locks WHERE locktype = 'page' AND page = 2"
        assert value(table.session(), tail_locks) == 0
    table.assert_sound()


def buffers_taken_by(db, statement):
    db.execute("CREATE EXTENSION pg_buffercache; SELECT pg_buffercache_evict_relation('items_idx')")
    db.execute(statement)
    buffers = "SELECT count(*) FROM pg_buffercache WHERE relfilenode = pg_relation_filenode(%s)"
    return value(db, buffers, ["items_idx"])


@for_each_method
def test_vacuums_merge_keeps_to_its_ring_of_buffers(table):
    db = table.start(30_000)
    table.delete("id % 3 = 0")
    vacuum = "VACUUM (BUFFER_USAGE_LIMIT '128kB', TRUNCATE off) items"
    assert buffers_taken_by(db, vacuum) < 40 < index_pages(db) / 4
    assert table.state().dead_rows == 0
    table.assert_sound()


@for_subjects([MIH_BIT])
def test_large_compaction_keeps_to_a_ring_too(start_faulty_server, subject, run):
    table = Table(start_faulty_server(shared_buffers="4MB").session, subject, run.rng)
    db = table.start(30_000)
    table.insert(1)
    assert buffers_taken_by(db, COMPACT) < 100 < index_pages(db) / 4
    table.assert_sound()


def sizes(db):
    return db.execute("SELECT pg_relation_size('items'), pg_relation_size('items_idx')").fetchone()


def update_and_vacuum(db, turns):
    """Gives each row a new version with the same key in each turn. Returns the bytes of WAL."""
    start = value(db, "SELECT pg_current_wal_insert_lsn()")
    for _ in range(turns):
        db.execute("UPDATE items SET tenant = tenant + 1")
        db.execute(VACUUM)
    return value(db, "SELECT pg_current_wal_insert_lsn() - %s::pg_lsn", [start])


@for_subjects([RBV])
def test_index_grows_no_more_than_its_table_under_an_old_snapshot_and_shrinks_after(table):
    db, reader = table.start(30_000), table.session()
    db.execute("CREATE INDEX ON items (tenant)")
    usual_wal = update_and_vacuum(db, 1)
    db.execute("VACUUM FULL items")
    table_before, index_before = sizes(db)
    with reader.transaction():
        assert by_forced_index(reader, table.workload.ranking(table.rng, "LIMIT 1"))
        wal = update_and_vacuum(db, 10) / 10
        assert table.workload.rows_by_index(reader) == table.writer.rows
    table_after, index_after = sizes(db)
    assert index_after / index_before <= table_after / table_before
    assert wal <= usual_wal

    db.execute(VACUUM)
    assert table.state().segments <= 2
    assert sizes(db)[1] < 1.25 * index_before
    table.assert_sound()


@for_each_method
def test_old_snapshot_with_no_open_scan_holds_no_page_back(table):
    db, reader = table.start(4000), table.session()
    with reader.transaction():
        rows = table.workload.rows_by_index(reader)
        fresh = index_pages(db)
        for _ in range(12):
            table.insert(1)
            db.execute(COMPACT)
        assert table.workload.rows_by_index(reader) == rows
    assert index_pages(db) <= 3 * fresh + 136  # the tail keeps so many spare blocks


@for_subjects([MIH_BIT])
def test_vacuums_beside_an_open_scan_do_not_each_add_a_copy_of_the_index(table):
    db, reader = table.start(10_000), table.session()
    with reader.transaction():
        scan = OpenScan(reader, table.workload.ranking(table.rng))
        for _ in range(8):
            table.insert(len(table.writer.rows) // 7)
            db.execute(VACUUM)
        scan.finish()
    grown = index_pages(db)
    db.execute("REINDEX INDEX items_idx")
    assert grown < 3 * index_pages(db)  # eight merges would make it five times


@for_subjects([RBV])
def test_vacuum_gives_the_space_of_deleted_rows_back(table):
    db = table.start(20_000)
    pages = index_pages(db)
    table.delete("id % 10 > 0")
    db.execute(VACUUM)
    assert index_pages(db) < pages / 4
    table.assert_sound()
    table.insert(6000)
    table.assert_sound()


@for_subjects([MIH_BIT])
def test_file_is_not_truncated_against_the_users_wish(table):
    pages, db = table.leave_file_sparse(), table.db
    for forbidding, options in [
        ("SELECT", "(TRUNCATE off)"),
        ("SET vacuum_truncate = off", ""),
        ("RESET vacuum_truncate; ALTER TABLE items SET (vacuum_truncate = off)", ""),
    ]:
        db.execute(forbidding)
        db.execute(f"VACUUM {options} items")
        assert index_pages(db) == pages
    db.execute("VACUUM (TRUNCATE on) items")
    assert index_pages(db) < pages / 4


@for_subjects([SCANN_L2])
def test_file_is_not_truncated_under_an_open_scan(table):
    pages, reader = table.leave_file_sparse(), table.session()
    with reader.transaction():
        scan = OpenScan(reader, table.workload.ranking(table.rng))
        table.db.execute(VACUUM)
        assert index_pages(table.db) == pages
        scan.finish()
    table.db.execute(VACUUM)
    assert index_pages(table.db) < pages / 4
    assert table.workload.rows_by_index(reader) == table.writer.rows


@for_subjects([MIH_BIT])
def test_parallel_vacuum_merges_and_truncates(table):
    pages, db = table.leave_file_sparse(), table.db
    table.delete("id % 2 = 0")
    db.execute("CREATE INDEX ON items (tenant); SET min_parallel_index_scan_size = 0")
    notices = notices_of(table.db, "VACUUM (PARALLEL 1, VERBOSE) items")
    assert any("parallel vacuum worker" in notice for notice in notices)
    assert index_pages(db) < pages / 4
    table.assert_sound()


def places_in_a_shrink(table, run, events):
    """Prepares the table for each. The last few events are the truncation's."""
    pages = table.leave_file_sparse()
    total = faults.count_events(table.db, events, partial(table.db.execute, VACUUM))
    assert index_pages(table.db) < pages / 4
    for nth in [total - 1, total, *run.places(total, quick=0)]:
        table.leave_file_sparse()
        yield nth


@long_form
@for_subjects([MIH_BIT])
def test_rows_that_arrive_while_the_file_shrinks_are_kept(table, run):
    other, watcher, events = table.session(), table.session(), Event.READ | Event.WRITE
    for nth in places_in_a_shrink(table, run, events):
        with faults.paused(table.db, events, nth, partial(table.db.execute, VACUUM)) as meanwhile:
            insert = partial(table.writer.insert, other, 4000)
            meanwhile(watcher, other, partial(table.writer.commit, other, insert))
        table.assert_sound()
        run.counts["interleavings"] += 1


@long_form
def test_crash_while_the_file_shrinks_loses_nothing(start_faulty_server, run):
    server = start_faulty_server(wal_consistency_checking="generic", shared_buffers="1MB")
    table = Table(server.session, MIH_BIT, run.rng)

    def recover(log_size):
        wait_until(lambda: "ready to accept connections" in server.read_log(log_size))
        table.db = table.session()
        table.assert_sound()
        table.insert(4000)
        table.assert_sound()
        run.counts["kills"] += 1

    for nth in places_in_a_shrink(table, run, Event.WRITE):
        log_size = server.log_size()
        faults.arm(table.db, Event.WRITE, nth, Action.KILL)
        with pytest.raises(psycopg.OperationalError):
            table.db.execute(VACUUM)
            table.insert(1)
        recover(log_size)

    pages = table.leave_file_sparse()
    table.db.execute("CHECKPOINT")
    table.db.execute(VACUUM)
    log_size = server.log_size()
    server.crash()
    server.start()
    assert index_pages(table.session()) < pages / 4
    recover(log_size)


def test_standby_shrinks_too_and_its_open_scan_gets_a_conflict(start_faulty_server, run):
    primary = start_faulty_server()
    table = Table(primary.session, MIH_BIT, run.rng)
    table.leave_file_sparse()
    table.db.execute("VACUUM (TRUNCATE off, INDEX_CLEANUP on) items")  # no conflict from the heap
    pages = index_pages(table.db)
    standby = primary.start_standby(max_standby_streaming_delay=0)
    reader, later = (table.workload.prepare(standby.session()) for _ in range(2))
    assert table.workload.rows_by_index(later) == table.writer.rows
    reader.execute("BEGIN")
    scan = OpenScan(reader, table.workload.ranking(run.rng))

    table.db.execute(VACUUM)
    table.insert(100)
    standby.catch_up_with(primary)
    with pytest.raises(psycopg.OperationalError):
        scan.finish()
    assert "holding a relation lock" in standby.read_log()
    assert index_pages(later) < pages / 4
    verify(later, "items_idx")
    assert table.workload.rows_by_index(later) == table.writer.rows
