"""Indexes that 0.1.0 wrote in format 1 answer before, during and after their conversion."""

import copy
import random
from contextlib import ExitStack

import numpy as np
import psycopg
import pytest

from tests.support import faults
from tests.support.embeddings import OPERATORS, as_literal, clustered_vectors
from tests.support.faults import Action, Event
from tests.support.queries import (
    assert_same_ranking,
    assert_same_rows,
    by_forced_index,
    column,
    copy_rows,
    index_state,
    notices_of,
    value,
    verify,
)
from tests.support.released import released_build, restart_with
from tests.support.servers import wait_until
from tests.support.stored_indexes import write_indexes
from tests.support.subjects import MIH_BIT, ONE_FOR_EACH_METHOD, SCANN_L2

UPDATE = "ALTER EXTENSION pgsieve UPDATE"
COMPACT = "SELECT pgsieve_compact('items_idx')"


class OddVectors:
    """Long enough for 16-bit entries. Every part has zero, huge, tiny and NULL vectors."""

    def __init__(self, db):
        vectors = clustered_vectors(np.random.default_rng(1), 2600, 70)
        for first, factor in enumerate([0, 1e15, 1e-15]):
            vectors[first::25] *= factor
        self.keys = [None if n % 25 == 3 else as_literal(v) for n, v in enumerate(vectors)]
        db.execute("CREATE TABLE public.odd (id int, key vector(70))")
        self.load(db, 0, 2300)
        for metric in OPERATORS:
            db.execute(f"CREATE INDEX odd_{metric} ON odd USING scann (key vector_{metric}_ops)")
        self.load(db, 2300, 2450)
        db.execute("DELETE FROM odd WHERE id % 11 = 0")
        db.execute("VACUUM (INDEX_CLEANUP on) odd")
        self.load(db, 2450, 2550)

    def load(self, db, start, stop):
        copy_rows(db, "odd", ((n, self.keys[n]) for n in range(start, stop)))

    def versions(self, db):
        return {index_state(db, f"odd_{metric}").format_version for metric in OPERATORS}

    def assert_sound(self, db, metrics=OPERATORS):
        db.execute("SET pgsieve.recall = 1")
        for metric in metrics:
            verify(db, f"odd_{metric}")
            for row, limit in [(0, 150), (2326, 10), (2452, 10), (2504, 10), (7, "ALL")]:
                distance = f"key {OPERATORS[metric]} '{self.keys[row]}'"
                ranking = f"SELECT id, {distance} FROM odd ORDER BY 2 LIMIT {limit}"
                found = assert_same_ranking(db, ranking, run=by_forced_index)
            within = f"SELECT id FROM odd WHERE {distance} <= {found[120][1]!r}"
            assert assert_same_rows(db, within, run=by_forced_index)


def write_unusual_indexes(db):
    db.execute("""SET search_path = public;
        CREATE TABLE parted (id int, key vector(2)) PARTITION BY RANGE (id);
        CREATE TABLE part PARTITION OF parted DEFAULT;
        INSERT INTO parted SELECT n, ARRAY[n, 1] FROM generate_series(1, 100) n;
        CREATE INDEX parted_idx ON parted USING scann (key vector_l2_ops);
        CREATE INDEX halves ON part USING scann ((key::halfvec(2)) halfvec_l2_ops);
        CREATE INDEX unfinished ON part USING scann (key vector_ip_ops);
        UPDATE pg_index SET indisvalid = false WHERE indexrelid = 'unfinished'::regclass""")


@pytest.fixture(scope="module")
def _written(_start_shared_server, extension_build, _faulty_build):
    """Starting a server updates only its first database, so the indexes are in one called old."""
    server = _start_shared_server(build=released_build(extension_build), shared_buffers="32MB")
    server.session().execute("CREATE DATABASE old")
    with server.connect("old") as db:
        db.execute("CREATE EXTENSION pgsieve CASCADE")
        odd = OddVectors(db)
        indexes = write_indexes(db, random.Random(1))
        write_unusual_indexes(db)
    restart_with(_faulty_build, server)
    yield server, indexes, odd
    server.stop()


class OldDatabase:
    """A test's own copy of what 0.1.0 wrote, on today's library but not updated."""

    def __init__(self, written, cleanup):
        self.server, indexes, self.odd = written
        self.indexes, self._cleanup = copy.deepcopy(indexes), cleanup
        with self.server.connect() as admin:
            admin.execute("DROP DATABASE IF EXISTS own WITH (FORCE)")
            admin.execute("CREATE DATABASE own TEMPLATE old STRATEGY file_copy")

    def connect(self, server=None):
        db = (server or self.server).connect("own")
        self._cleanup.callback(db.close)
        return db

    def of(self, subjects):
        return [index for index in self.indexes if index.subject in subjects]


@pytest.fixture
def old(_written):
    with ExitStack() as cleanup:
        yield OldDatabase(_written, cleanup)


def test_indexes_answer_before_and_after_the_update_which_converts_scanns(old):
    db, other = old.connect(), old.connect()
    for index in old.indexes:
        assert index.state(db) == index.first_state
        index.assert_sound(db)
    old.odd.assert_sound(db)
    other.execute("""CREATE TEMPORARY TABLE t (key vector(2));
                     CREATE INDEX ON t USING scann (key vector_l2_ops)""")
    files = "SELECT relfilenode FROM pg_class WHERE relname = 'items_idx' ORDER BY oid"
    before = column(db, files)

    assert notices_of(db, UPDATE) == []
    assert column(db, files) == before, "an index was rebuilt"
    for index in old.indexes:
        if "scann" in index.subject.index:
            assert index.state(db).format_version == 2
        else:
            assert index.state(db) == index.first_state
        index.change(db)
        index.assert_sound(db)
    assert old.odd.versions(db) == {2}
    old.odd.assert_sound(db)
    assert {index_state(db, name).format_version for name in ("part_key_idx", "halves")} == {2}


def test_update_goes_on_if_an_index_cannot_be_converted(old):
    db = old.connect()
    faults.install(db)
    db.execute("SELECT fault_limit_disk(0, false)")
    warnings = notices_of(db, UPDATE)
    assert any("odd_l2 was not converted" in warning for warning in warnings)
    assert value(db, "SELECT extversion FROM pg_extension WHERE extname = 'pgsieve'") != "0.1.0"
    assert old.odd.versions(db) == {1}
    verify(db, "odd_l2")


@pytest.mark.parametrize("statement", ["VACUUM items", COMPACT], ids=["vacuum", "compact"])
def test_upkeep_converts_an_index_that_has_entries_of_both_formats(old, statement):
    db = old.connect()
    for index in old.of(ONE_FOR_EACH_METHOD):
        index.insert(db, 30)
        index.assert_sound(db)
        db.execute(statement)
        assert index.state(db).format_version == 2
        index.assert_sound(db)

    old.odd.load(db, 2550, 2600)
    assert old.odd.versions(db) == {1}
    for metric in OPERATORS:
        db.execute(statement.replace("items_idx", f"odd_{metric}").replace("items", "odd"))
    assert old.odd.versions(db) == {2}
    old.odd.assert_sound(db)


def test_inserts_seal_and_merge_rows_of_format_1_without_the_table(old):
    db = old.connect()
    db.execute("DROP INDEX odd_ip, odd_cosine")
    for first in range(3000, 18_000, 3000):  # three or four tails in all
        db.execute(f"INSERT INTO odd SELECT id + {first}, key FROM odd WHERE id < 2550")
    assert index_state(db, "odd_l2").format_version == 2
    old.odd.assert_sound(db, ["l2"])


def test_conversion_survives_a_crash_and_a_standby_answers_throughout(old):
    server, (index,) = old.server, old.of([SCANN_L2])
    standby = server.start_standby(wal_retrieve_retry_interval="100ms")
    reader = old.connect(standby)
    for stored in old.of(ONE_FOR_EACH_METHOD):
        stored.assert_sound(reader)
    old.odd.assert_sound(reader)

    db = index.use(old.connect())
    faults.install(db)
    log_size = server.log_size()
    db.execute("SET wal_consistency_checking = generic")
    faults.arm(db, Event.WRITE, 25, Action.KILL)  # after the seal, among the new segment's pages
    with pytest.raises(psycopg.OperationalError):
        db.execute(COMPACT)
    wait_until(lambda: "ready to accept connections" in server.read_log(log_size))
    db = old.connect()
    assert index.state(db).tail_rows == 0

    for version, next_step in [(1, UPDATE), (2, "SELECT")]:
        index.insert(db, 30)
        standby.catch_up_with(server)
        for session in (db, reader):
            assert index.state(session).format_version == version
            index.assert_sound(session)
        db.execute(next_step)
    old.odd.assert_sound(reader)
    standby.stop()


def test_released_library_refuses_an_index_once_it_is_changed(old, extension_build):
    current, (changed, untouched) = old.server.build, old.of([MIH_BIT, SCANN_L2])
    changed.insert(old.connect(), 1)
    old.server.session().execute("DROP EXTENSION pgsieve")  # or a start would try to update it
    restart_with(released_build(extension_build), old.server)
    try:
        db = old.connect()
        untouched.assert_whole(db)
        with pytest.raises(psycopg.errors.FeatureNotSupported, match="format version 2") as raised:
            changed.assert_whole(db)
        assert "REINDEX" in raised.value.diag.message_hint
        db.execute("REINDEX INDEX items_idx")
        changed.assert_whole(db)
    finally:
        restart_with(current, old.server)
