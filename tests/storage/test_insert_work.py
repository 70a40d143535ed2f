"""An insert's seals and merges are small, and keep the index searchable with no vacuum's help."""

from contextlib import suppress
from functools import partial

import pytest
from psycopg import errors

from tests.support import faults
from tests.support.faults import Action, Event
from tests.support.queries import by_forced_index, column, index_state, value, verify
from tests.support.soak import long_form
from tests.support.workload import index_pages

POOL_ROWS = 300


def random_floats(count):
    return f"ARRAY(SELECT random() + n * 0 FROM generate_series(1, {count}))"


# method: (a key so long that few fill a tail, its operator class, the distance from pool's key)
KEYS = {
    "mih": ("repeat(md5(n::text), 31)::bytea", "", "<~> (SELECT key"),
    "rbv": (f"hypersphere({random_floats(240)}::vector, 1)", "", "<-> (SELECT center(key)"),
    "scann": (f"{random_floats(1536)}::halfvec(1536)", "halfvec_l2_ops", "<-> (SELECT key"),
}

for_each_method = pytest.mark.parametrize("method", KEYS)
for_mih = pytest.mark.parametrize("method", ["mih"])


class Items:
    """An empty table and its index, whose tail `tail_rows` rows fill."""

    def __init__(self, connect, method):
        key, operator_class, distance = KEYS[method]
        self.connect, self.db = connect, connect()
        self.create_index = f"CREATE INDEX items_idx ON items USING {method} (key {operator_class})"
        self.ranking = f"SELECT id FROM items ORDER BY key {distance} FROM pool WHERE n = 0)"
        faults.install(self.db)
        self.db.execute(f"""SELECT setseed(0);
            CREATE TABLE pool AS SELECT n, {key} AS key FROM generate_series(0, {POOL_ROWS - 1}) n;
            CREATE TABLE items AS SELECT key FROM pool LIMIT 0; ALTER TABLE items ADD id serial;
            {self.create_index}""")
        self.tail_rows = 0
        while self.state().segments == 0:
            self.insert(1)
            self.tail_rows += 1
        self.db.execute("TRUNCATE items")

    def insert(self, rows=None):
        self.db.execute(f"""INSERT INTO items (key) SELECT key
                            FROM generate_series(1, {rows or self.tail_rows}) i
                            JOIN pool ON n = i % {POOL_ROWS}""")

    def tails_rewritten_by_insert(self):
        return faults.count_events(self.db, Event.REWRITTEN_ROW, self.insert) / self.tail_rows

    def insert_with_fault_in_a_merge(self, action):
        faults.arm(self.db, Event.REWRITTEN_ROW, 2 * self.tail_rows, action)
        self.insert()

    def split_into_segments(self, rows):
        self.db.execute(f"""DROP INDEX IF EXISTS items_idx; SELECT fault_limit_segments({rows});
                            {self.create_index}; SELECT fault_limit_segments(1000000)""")

    def state(self):
        return index_state(self.db, "items_idx")

    def assert_sound(self):
        verify(self.db, "items_idx")
        found = [id for (id,) in by_forced_index(self.db, self.ranking)]
        assert sorted(found) == column(self.db, "SELECT id FROM items ORDER BY id")


@pytest.fixture
def items(connect_faulty, method):
    return Items(connect_faulty, method)


@for_each_method
def test_index_grows_by_small_merges_and_one_vacuum_leaves_one_segment(items):
    rewritten = [items.tails_rewritten_by_insert() for _ in range(37)]
    assert 1 < max(rewritten) <= 1 + 16
    assert sum(rewritten) <= 3 * len(rewritten)
    assert items.state().segments == 4  # of 16, 16, 4 and 1 tails

    items.db.execute("VACUUM items")
    assert items.state().segments == 1
    items.assert_sound()
    grown = index_pages(items.db)
    items.db.execute("REINDEX INDEX items_idx")
    assert grown <= 2 * index_pages(items.db)


def test_long_values_in_a_filter_column_count_towards_a_segments_size(connect_faulty):
    db = connect_faulty()
    faults.install(db)
    db.execute(
        "CREATE TABLE items (key bigint, path text); CREATE INDEX ON items USING mih (key, path)"
    )
    tails, tail_rows = 37, 64
    insert = f"""INSERT INTO items SELECT n, repeat(md5(random()::text), 32)
                 FROM generate_series(1, {tail_rows}) n"""
    rewritten = [
        faults.count_events(db, Event.REWRITTEN_ROW, partial(db.execute, insert)) / tail_rows
        for _ in range(tails)
    ]
    assert 4 < max(rewritten) <= 1 + 20
    assert sum(rewritten) <= 3 * tails


@for_mih
def test_insert_merges_no_large_segment_until_the_metapage_fills_and_then_few(items):
    items.db.execute("DROP INDEX items_idx")
    items.insert(102 * 8 * items.tail_rows)
    items.split_into_segments(8 * items.tail_rows)
    assert max(items.tails_rewritten_by_insert() for _ in range(16)) <= 1 + 16
    assert items.state().segments == 103
    assert max(items.tails_rewritten_by_insert() for _ in range(16)) <= 1 + 16 + 4 * 8
    assert items.state().segments == 101
    assert items.state().tail_rows == 0


@for_mih
def test_inserts_make_room_in_a_full_metapage(items):
    items.insert(160)
    items.split_into_segments(1)
    assert items.state().segments == 160
    items.insert(2 * items.tail_rows)
    assert items.state().segments < 4
    assert items.state().tail_rows < items.tail_rows
    items.assert_sound()


@for_mih
def test_cancelled_merge_is_not_tried_by_insert_after_insert(items):
    inserted = 0
    for _ in range(16):
        with suppress(errors.QueryCanceled):
            items.insert_with_fault_in_a_merge(Action.CANCEL)
            inserted += 1
    faults.disarm(items.db)
    assert inserted == 12  # the merge is due after each four seals

    for _ in range(4):
        items.insert()
    assert items.state().segments == 1
    items.assert_sound()


@pytest.mark.parametrize("method", ["scann"])
def test_insert_gives_up_a_merge_before_its_statement_timeout(items):
    items.db.execute("SET statement_timeout = '90s'")
    for _ in range(9):
        items.insert_with_fault_in_a_merge(Action.LOSE_A_MINUTE)
    faults.disarm(items.db)
    assert items.state().segments == 9

    for _ in range(3):
        items.insert()
    assert items.state().segments == 1
    items.assert_sound()


@long_form
@for_each_method
def test_readers_copy_only_a_short_tail_during_a_long_vacuum(items, run):
    db, vacuumer, reader = items.db, items.connect(), items.connect()
    vacuumer.execute("SET vacuum_cost_delay = 0.01; SET vacuum_cost_limit = 1")
    vacuum = partial(vacuumer.execute, "VACUUM (INDEX_CLEANUP on, TRUNCATE off) items")
    cached = "SELECT sum(total_bytes) FROM pg_backend_memory_contexts WHERE name = 'pgsieve cache'"

    def reset():
        db.execute("TRUNCATE items")
        for rows in (None, None, None, 20):
            items.insert(rows)
        db.execute("DELETE FROM items WHERE id % 3 = 0")

    reset()
    total = faults.count_events(vacuumer, Event.COST_DELAY, vacuum)
    for nth in [1, total // 2, *run.places(total, quick=0)]:  # among the tombstones, in the merge
        reset()
        with faults.paused(vacuumer, Event.COST_DELAY, nth, vacuum):
            before = items.state().segments
            for _ in range(9):
                items.insert()
            assert items.state().tail_rows < items.tail_rows
            assert items.state().segments == before + 3  # of 4, 4 and 1 tails
            assert len(by_forced_index(reader, f"{items.ranking} LIMIT 1")) == 1
            assert value(reader, cached) < 4 << 20
        items.insert()  # into the dead rows' slots
        items.assert_sound()
        run.counts["interleavings"] += 1


@for_mih
def test_load_beside_a_long_merge_keeps_the_tail_short_and_reuses_its_pages(items):
    merger = items.connect()
    vacuum = partial(merger.execute, "VACUUM items")
    items.insert(2 * items.tail_rows)
    load = """WITH added AS (INSERT INTO items (key) SELECT key FROM pool, generate_series(1, 30)
                             RETURNING (pgsieve_index_state('items_idx')).tail_rows)
              SELECT max(tail_rows) FROM added"""
    with faults.paused(merger, Event.REWRITTEN_ROW, items.tail_rows + 10, vacuum):
        assert value(items.db, load) * 1000 < 1.1 * 2**20
        grown = index_pages(items.db)
    items.assert_sound()
    items.split_into_segments(16 * items.tail_rows)
    assert grown < 1.25 * index_pages(items.db)  # the tail's pages would add almost a half
