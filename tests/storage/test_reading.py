"""Pages that are not in shared buffers are read together, and readers keep little for each page."""

import os
import time
from functools import cache

import psycopg
import pytest

from tests.support import faults
from tests.support.faults import Action, Event
from tests.support.queries import (
    assert_same_ranking,
    assert_same_rows,
    by_forced_index,
    column,
    last_scan,
    plan_nodes,
    settings,
    value,
    verify,
)
from tests.support.subjects import MIH_BIT, ONE_FOR_EACH_METHOD, RBV, Items, for_subjects

DIRECT = {"debug_io_direct": "data"}


def indexed_items(db, subject, kind=""):
    """Several segments, a tail, and tombstones."""
    items = Items(db, subject, kind=kind).load(stop=25_000).create_index()
    db.execute("DELETE FROM items WHERE id % 50 = 49")
    db.execute("VACUUM items")
    return items.load(start=25_000)


def check_answers(db, items):
    for row in (0, 26_000):
        assert_same_ranking(db, items.nearest(row, "LIMIT 100"), run=by_forced_index)
        assert assert_same_rows(db, items.within(row), run=by_forced_index)


def test_a_table_and_a_standby_with_few_buffers_give_the_same_answers(start_server):
    few = {"shared_buffers": "1MB", "temp_buffers": 100, **DIRECT}
    primary = start_server(**few)
    db = primary.session()
    items = indexed_items(db, MIH_BIT)
    check_answers(db, items)
    verify(db, "items_idx")
    check_answers(primary.start_standby(**few).session(), items)
    check_answers(db, indexed_items(db, MIH_BIT, "TEMPORARY"))


class ColdItems:
    """An indexed table, on a server that counts how pages are read."""

    def __init__(self, server, db, subject):
        self.server, self.db = server, db
        self.items = indexed_items(db, subject)
        faults.install(db)
        db.execute("CREATE EXTENSION pg_buffercache; SET enable_seqscan = off")

    def evict(self, *relations):
        for relation in relations:
            self.db.execute("SELECT pg_buffercache_evict_relation(%s)", [relation])

    def reads(self, query, *evicted):
        by_forced_index(self.db, query)  # brings in the catalogs, and all that is not evicted
        self.evict(*evicted)
        return faults.count_disk_reads(self.db, lambda: column(self.db, query))

    def pinned_pages(self):
        return value(
            self.db,
            """SELECT count(*) FROM pg_buffercache WHERE pinning_backends > 0 AND relfilenode IN
                   (pg_relation_filenode('items'), pg_relation_filenode('items_idx'))""",
        )


@pytest.fixture(scope="module")
def under_direct_io(_start_shared_server, _faulty_build):
    """under_direct_io(subject) gives ColdItems that the tests share, since none changes them."""
    server = _start_shared_server(build=_faulty_build, **DIRECT)

    @cache
    def cold_items(name):
        server.session().execute(f'CREATE DATABASE "{name}"')
        db = server.session(name)
        db.execute("CREATE EXTENSION pgsieve CASCADE")
        return ColdItems(server, db, next(s for s in ONE_FOR_EACH_METHOD if s.name == name))

    yield lambda subject: cold_items(subject.name)
    server.stop()


@for_subjects(ONE_FOR_EACH_METHOD)
def test_under_direct_io_a_search_reads_its_pages_together(under_direct_io, subject):
    cold = under_direct_io(subject)
    query = cold.items.nearest(limit="LIMIT 50")

    with settings(cold.db, effective_io_concurrency=0):
        in_turn = cold.reads(query, "items_idx")
        work = last_scan(cold.db)
    together = cold.reads(query, "items_idx")
    assert in_turn.ahead == 0
    assert together.read == in_turn.read
    assert together.ahead > together.read / 2
    assert together.most_in_progress > 1
    assert last_scan(cold.db) == work
    assert cold.reads(query) == (0, 0, 0)

    cold.evict("items", "items_idx")
    check_answers(cold.db, cold.items)


@for_subjects([MIH_BIT, RBV])
def test_heap_pages_are_read_together_but_not_far_past_the_limit(under_direct_io, subject):
    cold = under_direct_io(subject)
    query = f"SELECT id FROM items ORDER BY {subject.distance(cold.items.query())} LIMIT "

    assert cold.reads(query + "1", "items").read == 1
    assert cold.reads(query + "10", "items").read < 15
    hundred = cold.reads(query + "100", "items")
    assert hundred.ahead > hundred.read * 0.7
    with cold.db.transaction():
        cold.evict("items", "items_idx")
        cold.db.execute(f"DECLARE rows CURSOR FOR {query} 100; FETCH 7 FROM rows")
        assert cold.pinned_pages() == 1  # the executor's own, of the current row


def test_a_search_cancelled_with_reads_in_progress_leaves_nothing_behind(under_direct_io):
    cold = under_direct_io(MIH_BIT)
    query = cold.items.nearest(limit="LIMIT 50")
    cold.evict("items", "items_idx")
    reads = faults.count_events(cold.db, Event.READ_AHEAD, lambda: column(cold.db, query))
    assert reads > 20

    for nth in range(1, reads * 3 // 4, reads // 10):
        cold.evict("items", "items_idx")
        faults.arm(cold.db, Event.READ_AHEAD, nth, Action.CANCEL)
        with pytest.raises(psycopg.errors.QueryCanceled):
            cold.db.execute(query)
        assert_same_ranking(cold.db, query, run=by_forced_index)
        assert cold.pinned_pages() == 0
    assert "WARNING" not in cold.server.read_log()


def drop_from_kernel_cache(path):
    """Returns whether a page then takes as long as one from a disk."""
    with path.open("rb", buffering=0) as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        start = time.perf_counter()
        file.read(1)
        return time.perf_counter() - start > 60e-6


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="cannot empty the kernel's cache")
def test_the_kernel_is_advised_only_while_pages_come_from_a_disk(start_faulty_server):
    cold = ColdItems(server := start_faulty_server(), server.session(), MIH_BIT)
    query = cold.items.nearest(limit="LIMIT 100")

    # A pause of the backend looks like a wait, so one fairly calm run is enough.
    runs = (cold.reads(query, "items", "items_idx") for _ in range(300))
    assert any(counts.ahead < counts.read / 3 for counts in runs)

    cold.evict("items")
    path = cold.server.data_folder / value(cold.db, "SELECT pg_relation_filepath('items')")
    if not drop_from_kernel_cache(path):
        pytest.skip("the server's files are in memory")
    counts = faults.count_disk_reads(cold.db, lambda: column(cold.db, query))
    assert counts.ahead > counts.read / 2
    assert counts.most_in_progress == 0


def index_wide_codes(db, table, rows):
    """Returns a search of them. The index has a page for every five rows."""
    db.execute(f"""CREATE UNLOGGED TABLE {table} AS
                   SELECT i AS id, decode(repeat(md5(i::text), 32), 'hex') AS key
                   FROM generate_series(1, {rows}) i""")
    db.execute(f"CREATE INDEX {table}_idx ON {table} USING mih (key)")
    db.execute("SET enable_seqscan = off")
    return f"SELECT id FROM {table} ORDER BY key <~> decode(repeat(md5('7'), 32), 'hex') LIMIT 1"


def test_planning_and_searching_keep_no_memory_for_each_page(db):
    def cached_bytes():
        return value(
            db,
            """SELECT coalesce(sum(used_bytes), 0) FROM pg_backend_memory_contexts
               WHERE name = 'pgsieve cache'""",
        )

    def measure(table, rows):
        query = index_wide_codes(db, table, rows)
        hits = f"SELECT pg_stat_get_xact_blocks_fetched('{table}_idx'::regclass)"
        memory = cached_bytes()
        with db.transaction():
            before = value(db, hits)
            plan_nodes(db, query)
            planning = value(db, hits) - before
        assert by_forced_index(db, query)[0] == (7,)
        memory = cached_bytes() - memory
        verify(db, f"{table}_idx")
        return value(db, f"SELECT pg_relation_size('{table}_idx') / 8192"), planning, memory

    small_pages, small_planning, small_bytes = measure("small", 4_000)
    large_pages, large_planning, large_bytes = measure("large", 64_000)
    assert large_pages - small_pages > 4 * 2032  # so its block list is several pages longer
    assert small_bytes > 0
    assert large_bytes - small_bytes < (large_pages - small_pages) / 20
    assert 0 < large_planning <= small_planning + 1


def test_neighbouring_pages_share_a_read(under_direct_io):
    db = under_direct_io(MIH_BIT).server.session()

    def reads_and_pages():
        db.execute("SELECT pg_stat_force_next_flush()")
        return db.execute("""SELECT sum(reads), sum(read_bytes) / 8192 FROM pg_stat_io
                             WHERE backend_type = 'client backend' AND object = 'relation'
                          """).fetchone()

    index_wide_codes(db, "items", 4_000)
    db.execute("INSERT INTO items SELECT * FROM items LIMIT 1")
    db.execute("CREATE EXTENSION pg_buffercache; SELECT pg_buffercache_evict_relation('items_idx')")
    before = reads_and_pages()
    db.execute("SELECT pgsieve_compact('items_idx')")  # reads every code
    reads, pages = (now - then for now, then in zip(reads_and_pages(), before, strict=True))
    assert pages > 100
    assert reads < pages / 4
