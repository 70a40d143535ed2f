"""The races of extension/storage/README.md, each forced in a fixed order.

One backend is stopped at an exact page access while others work, for many such places in turn.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import chain, product

import psutil
import pytest
from psycopg import errors

from tests.support import faults
from tests.support.faults import Event
from tests.support.queries import by_forced_index, column, index_state, value, verify
from tests.support.servers import wait_until
from tests.support.shapes import BY_INDEX, BY_SEQSCAN, OpenScan, assert_ranking, results_of
from tests.support.soak import long_form
from tests.support.subjects import MIH_BIT, ONE_FOR_EACH_METHOD, Items, for_subjects
from tests.support.workload import Workload, Writer, index_pages

ROWS = 2500
VACUUM = "VACUUM (INDEX_CLEANUP on, TRUNCATE off) items"
COMPACT = "SELECT pgsieve_compact('items_idx')"

for_each_method = for_subjects(ONE_FOR_EACH_METHOD)


class Stage:
    """An index with a segment, a tail and dead rows in both, and three sessions around it."""

    def __init__(self, connect, subject, run):
        self.rng, self.run = run.rng, run
        self.db = connect()
        faults.install(self.db)
        self.workload = Workload(self.db, subject, run.rng)
        self.first, self.second, self.third = (self.workload.prepare(connect()) for _ in range(3))

    def reset(self):
        self.writer = self.workload.start(self.db, self.rng, ROWS)
        self.rival = Writer(self.workload, self.rng, ROWS, number=1)
        self.insert(self.db, 200)
        with self.db.transaction():
            for (id,) in self.db.execute("DELETE FROM items WHERE id % 9 = 0 RETURNING id"):
                del self.writer.rows[id]

    def insert(self, db, rows, writer=None):
        writer = writer or self.writer
        writer.commit(db, lambda: writer.insert(db, rows))

    def rows_that_fill_a_tail(self):
        self.reset()
        rows, segments = 0, index_state(self.db, "items_idx").segments
        while index_state(self.db, "items_idx").segments == segments:
            self.insert(self.db, 250)
            rows += 250
        return rows + 250

    def churn(self, db):
        """Frees heap slots and refills them, then retires every page and writes twice more."""
        db.execute(VACUUM)
        for _ in range(3):
            self.insert(db, 150, self.rival)
            db.execute(COMPACT)

    def each_pause(self, events, operation):
        """Yields while `operation` is held on the first session, at one place after another."""
        self.reset()
        total = faults.count_events(self.first, events, operation)
        assert total > 0
        for nth in self.run.places(total, quick=5):
            self.reset()
            with faults.paused(self.first, events, nth, operation) as meanwhile:
                yield partial(meanwhile, self.db)
            assert self.workload.rows_by_index(self.db) == self.writer.rows | self.rival.rows
            verify(self.db, "items_idx")
            self.run.counts["interleavings"] += 1


@pytest.fixture
def stage(connect_faulty, subject, run):
    return Stage(connect_faulty, subject, run)


@long_form
@for_each_method
def test_scan_keeps_its_rows_through_seals_merges_vacuum_and_page_reuse(stage):
    def scan():
        query = stage.workload.ranking(stage.rng)
        with stage.first.transaction():
            assert_ranking(*results_of(stage.first, [BY_INDEX, query, BY_SEQSCAN, query]), query)

    for meanwhile in stage.each_pause(Event.READ, scan):
        assert meanwhile(stage.second, lambda: stage.churn(stage.second)), "a scan held others up"


@long_form
@for_each_method
@pytest.mark.parametrize("rewrite", ["merge", "seal"])
def test_rewrite_does_not_bring_back_the_rows_that_vacuum_removes(stage, rewrite):
    operation = partial(stage.first.execute, COMPACT)
    if rewrite == "seal":
        operation = partial(stage.insert, stage.first, stage.rows_that_fill_a_tail())
    for meanwhile in stage.each_pause(Event.UPKEEP_READ, operation):
        meanwhile(stage.second, lambda: stage.churn(stage.second))


@long_form
@for_each_method
def test_inserts_and_scans_never_wait_for_vacuum(stage):
    rows = stage.rows_that_fill_a_tail()
    queries = stage.workload.queries(stage.run.fork())
    for meanwhile in stage.each_pause(Event.READ, lambda: stage.first.execute(VACUUM)):
        assert meanwhile(stage.second, lambda: stage.insert(stage.second, rows, stage.rival))
        assert meanwhile(stage.third, lambda: queries.check(stage.third, 5))


@long_form
@for_each_method
def test_half_written_insert_is_neither_seen_nor_lost(stage):
    queries = stage.workload.queries(stage.run.fork())
    for meanwhile in stage.each_pause(
        Event.READ | Event.WRITE, partial(stage.insert, stage.first, 5)
    ):
        meanwhile(stage.second, lambda: stage.churn(stage.second))
        meanwhile(stage.third, lambda: queries.check(stage.third, 5))


@long_form
@for_each_method
@pytest.mark.parametrize(
    "statement", ["REINDEX INDEX CONCURRENTLY items_idx", "SELECT pgsieve_verify('items_idx')"]
)
def test_rows_that_arrive_during_a_build_or_a_check_are_indexed_once(stage, statement):
    for meanwhile in stage.each_pause(Event.READ, lambda: stage.first.execute(statement)):
        assert meanwhile(stage.second, lambda: stage.insert(stage.second, 300, stage.rival))
        meanwhile(stage.second, lambda: stage.churn(stage.second))


class TestSealBesideAMerge:
    OVERFLOW = 1100  # rows that take more than the longest tail beside a merge
    IN_THE_MERGE = (Event.REWRITTEN_ROW, 400)  # the seal before it has 100 rows

    @pytest.fixture(autouse=True)
    def sessions(self, connect_faulty):
        self.db, self.first, self.second, self.third = (connect_faulty() for _ in range(4))
        faults.install(self.db)

    def reset(self):
        self.db.execute("""DROP TABLE IF EXISTS items; CREATE TABLE items (id serial, key bytea);
                           CREATE INDEX items_idx ON items USING mih (key)""")
        for rows in (500, 200):
            self.insert(self.db, rows)
        self.db.execute(COMPACT)  # leaves free pages
        self.insert(self.db, 100)

    def insert(self, db, rows):
        key = "repeat(md5(random()::text), 31)::bytea"
        db.execute(f"INSERT INTO items (key) SELECT {key} FROM generate_series(1, {rows})")

    def assert_holds(self, rows):
        verify(self.db, "items_idx")
        every_row = "SELECT id FROM items ORDER BY key <~> repeat('a', 992)::bytea"
        assert sorted(by_forced_index(self.db, every_row)) == [(n + 1,) for n in range(rows)]

    @long_form
    def test_long_merge_does_not_let_the_tail_grow_without_bound(self, run):
        compact, tails = partial(self.first.execute, COMPACT), []
        self.reset()
        total = faults.count_events(self.first, Event.UPKEEP_READ, compact)
        places = ((Event.UPKEEP_READ, nth) for nth in run.places(total, quick=3))
        for place in chain([self.IN_THE_MERGE], places):
            self.reset()
            with faults.paused(self.first, *place, compact) as meanwhile:
                load = partial(self.insert, self.second, 2 * self.OVERFLOW)
                meanwhile(self.db, self.second, load)
                tails.append(index_state(self.db, "items_idx").tail_rows)
            self.assert_holds(800 + 2 * self.OVERFLOW)
            run.counts["interleavings"] += 1
        assert tails[0] < self.OVERFLOW

    @long_form
    def test_merge_and_vacuum_wait_for_a_seal_that_began_beside_them(self, run):
        compact = partial(self.first.execute, COMPACT)
        load = partial(self.insert, self.second, self.OVERFLOW)
        for nth in run.places(400, quick=3):
            self.reset()
            with (
                faults.paused(self.first, *self.IN_THE_MERGE, compact),
                faults.paused(self.second, Event.UPKEEP_WRITE, nth, load) as meanwhile,
            ):
                psutil.Process(self.first.info.backend_pid).resume()
                assert not meanwhile(self.db, self.third, partial(self.third.execute, VACUUM))
            self.assert_holds(800 + self.OVERFLOW)
            run.counts["interleavings"] += 1


def test_two_inserts_cannot_each_set_a_length(connect_faulty):
    db, first, second = (connect_faulty() for _ in range(3))
    faults.install(db)

    def reset():
        db.execute("DROP TABLE IF EXISTS t; CREATE TABLE t (code bytea)")
        db.execute("CREATE INDEX ON t USING mih (code); INSERT INTO t VALUES ('a'); DELETE FROM t")

    def insert(session, code):
        with suppress(errors.DataException):
            session.execute("INSERT INTO t VALUES (%s)", [code])

    reset()
    total = faults.count_events(first, Event.READ, partial(insert, first, b"ab"))
    for nth, rival in product(range(1, total + 1), [b"a", b"abc"]):
        reset()
        with faults.paused(first, Event.READ, nth, partial(insert, first, b"ab")) as meanwhile:
            meanwhile(db, second, partial(insert, second, rival))
        assert value(db, "SELECT count(*) FROM t") == 1


def test_new_tenant_of_a_dead_rows_slot_is_not_taken_for_the_old_length(connect_faulty):
    db, first, second = (connect_faulty() for _ in range(3))
    faults.install(db)

    def reset():
        db.execute("""DROP TABLE IF EXISTS t; CREATE TABLE t (code bytea);
            INSERT INTO t SELECT 'a' FROM generate_series(1, 3000);
            CREATE INDEX ON t USING mih (code); DELETE FROM t""")

    def insert(session):
        session.execute("INSERT INTO t VALUES ('ab')")

    reset()
    for nth in range(1, faults.count_events(first, Event.READ, partial(insert, first)) + 1):
        reset()
        with faults.paused(first, Event.READ, nth, partial(insert, first)) as meanwhile:
            vacuumed = meanwhile(db, second, partial(second.execute, "VACUUM (TRUNCATE off) t"))
            if vacuumed:
                meanwhile(db, second, partial(insert, second))
        assert column(db, "SELECT code FROM t") == [b"ab"] * (1 + vacuumed)


@for_each_method
@pytest.mark.parametrize("kind", ["", "TEMPORARY"])
def test_cursor_outlives_the_merges_of_its_own_session(db, subject, run, kind):
    workload = Workload(db, subject, run.rng)
    writer = workload.start(db, run.rng, 6000, kind)
    writer.commit(db, lambda: writer.insert(db, 20))

    def change_under_a_cursor():
        scan = OpenScan(db, workload.ranking(run.rng))
        for _ in range(4):
            writer.insert(db, 400)
            workload.queries(run.rng).check(db, 3)  # moves the session's copy of the tail
            db.execute(COMPACT)
        scan.finish()

    writer.commit(db, change_under_a_cursor)


@for_each_method
def test_retired_pages_wait_for_an_old_snapshot_and_no_longer(db, connect, subject, run):
    reader = connect()
    workload = Workload(db, subject, run.rng)
    writer = workload.start(db, run.rng, ROWS)

    def growth():
        before = index_pages(db)
        for _ in range(4):
            writer.commit(db, lambda: writer.insert(db, 1))
            db.execute(COMPACT)
        return (index_pages(db) - before) / fresh

    fresh = index_pages(db)
    with workload.prepare(reader).transaction():
        scan = OpenScan(reader, workload.ranking(run.rng))
        assert growth() > 3
        scan.finish()
    assert [growth() for _ in range(4)][-1] == 0  # the tail's spare blocks are filled first


@for_subjects([MIH_BIT])
def test_scan_holds_pages_back_while_it_is_open_whatever_its_subtransaction_does(db, subject, run):
    workload, warnings = Workload(db, subject, run.rng), []
    workload.start(db, run.rng, 100)
    db.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    held = """SELECT count(*) FROM pg_locks
              WHERE relation = 'items_idx'::regclass AND mode = 'RowShareLock'"""
    with db.transaction():
        db.execute(f"{BY_INDEX}; DECLARE scan CURSOR FOR {workload.ranking(run.rng)}")
        with db.transaction(force_rollback=True):
            db.execute("FETCH scan")
        assert value(db, held) == 1
        db.execute("CLOSE scan")
        assert value(db, held) == 0

        failing = f"SELECT 1 / (id - id) FROM ({workload.ranking(run.rng, 'LIMIT 5')}) nearest"
        with pytest.raises(errors.DivisionByZero), db.transaction():
            db.execute(failing)
        assert value(db, held) == 0
    with pytest.raises(errors.DivisionByZero):
        db.execute(f"{BY_INDEX}; {failing}")
    assert warnings == []


@for_each_method
def test_index_serves_a_snapshot_older_than_itself(db, connect, subject, run):
    workload = Workload(db, subject, run.rng)
    writer = workload.start(db, run.rng, ROWS)
    reader = workload.prepare(connect())
    db.execute("DROP INDEX items_idx")
    with reader.transaction():
        value(reader, "SELECT 1")
        db.execute("DELETE FROM items WHERE id % 2 = 0")
        workload.create_index(db)
        assert workload.rows_by_index(reader) == writer.rows


@for_each_method
def test_serializable_transactions_cannot_both_insert_what_neither_found(db, connect, subject, run):
    workload = Workload(db, subject, run.rng)
    workload.start(db, run.rng, 0)
    first, second = connect(), connect()
    search = workload.queries(run.rng).fill("SELECT id FROM items WHERE {near}")
    for session in (first, second):
        session.execute(f"BEGIN ISOLATION LEVEL SERIALIZABLE; {BY_INDEX}; {search}")
    first.execute("INSERT INTO items SELECT 1, 0, n, key FROM pool WHERE n = 0")
    second.execute("INSERT INTO items SELECT 2, 0, n, key FROM pool WHERE n = 0")
    first.execute("COMMIT")
    with pytest.raises(errors.SerializationFailure):
        second.execute("COMMIT")


@for_each_method
@pytest.mark.parametrize("recall", [1, 0.95])
def test_row_lock_looks_again_at_rows_that_changed_while_it_waited(db, connect, subject, recall):
    items = Items(db, subject, rows=3000).load().create_index()
    db.execute(f"SET pgsieve.recall = {recall}; SET enable_seqscan = off")
    row = max(range(50), key=lambda row: len(column(db, items.within(row))))
    query = items.nearest(row, "LIMIT 999 FOR UPDATE", f"WHERE {subject.near(items.query(row))}")
    moved, touched, *others = column(db, query)
    rival = connect()
    waits = f"SELECT pg_blocking_pids({db.info.backend_pid}) <> '{{}}'"
    with ThreadPoolExecutor() as threads:
        with rival.transaction():
            rival.execute(f"""UPDATE items SET key = NULL WHERE id = {moved};
                              UPDATE items SET tenant = -1 WHERE id = {touched}""")
            locked = threads.submit(column, db, query)
            wait_until(lambda: value(rival, waits))
        assert sorted(locked.result()) == sorted([touched, *others])
