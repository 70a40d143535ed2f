"""A write that fails, or a cancellation at any point, is a prompt error and harms no index."""

import psycopg
import pytest
from psycopg import errors

from tests.support import faults
from tests.support.faults import Action, Event
from tests.support.queries import column, index_state, value, verify
from tests.support.soak import long_form
from tests.support.subjects import ONE_FOR_EACH_METHOD, for_subjects
from tests.support.workload import POOL_ROWS, Workload

for_each_method = for_subjects(ONE_FOR_EACH_METHOD)

STATEMENTS = {
    "vacuum": "VACUUM (INDEX_CLEANUP on) items",
    "merge": "SELECT pgsieve_compact('items_idx')",
    "build": "REINDEX INDEX items_idx",
    "concurrent build": "REINDEX INDEX CONCURRENTLY items_idx",
    "check": "SELECT pgsieve_verify('items_idx')",
}
INSERT_CODE = "INSERT INTO t VALUES (B'1'::bit(2048))"


def drop_invalid_indexes(db):
    for index in column(db, "SELECT indexrelid::regclass FROM pg_index WHERE NOT indisvalid"):
        db.execute(f"DROP INDEX {index}")


def strike_everywhere(db, subject, run, action, names, is_expected):
    faults.install(db)
    workload = Workload(db, subject, run.rng)
    events = Event.READ | Event.WRITE

    def reset():
        writer = workload.start(db, run.rng, 2000)
        writer.commit(db, lambda: (writer.insert(db, 300), writer.delete(db, 700)))
        return writer

    def operate(name, writer):
        if name == "insert":
            writer.commit(db, lambda: [writer.insert(db, 1000) for _ in range(5)])
        elif name == "scan":
            workload.rows_by_index(db)
        else:
            db.execute(STATEMENTS[name])

    for name in names:
        writer, failures = reset(), 0
        total = faults.count_events(db, events, lambda: operate(name, writer))  # noqa: B023
        for nth in run.places(total, quick=3, share=1 / len(names)):
            writer = reset()
            faults.arm(db, events, nth, action)
            try:
                operate(name, writer)
                db.execute("SELECT 1")  # where a cancellation after the last check may land
            except psycopg.Error as error:
                assert is_expected(error), error
                failures += 1
            faults.disarm(db)
            drop_invalid_indexes(db)
            verify(db, "items_idx")
            writer.reconcile(workload.rows_by_index(db))
            operate(name, writer)
            verify(db, "items_idx")
        assert failures > 0, name
        run.counts["errors"] += failures


@long_form
@for_each_method
def test_failed_write_is_an_error_and_the_index_still_verifies(start_faulty_server, subject, run):
    def is_failed_write(error):
        return "could not" in str(error) and "File too large" in str(error)

    db = start_faulty_server(shared_buffers="512kB").session()
    names = ["insert", "vacuum", "merge", "build", "concurrent build"]
    strike_everywhere(db, subject, run, Action.FILL_DISK, names, is_failed_write)


@long_form
@for_each_method
def test_cancellation_at_any_page_leaves_a_sound_index(connect_faulty, subject, run):
    def is_cancellation(error):
        return isinstance(error, errors.QueryCanceled)

    db = connect_faulty()
    names = ["insert", "scan", *STATEMENTS]
    strike_everywhere(db, subject, run, Action.CANCEL, names, is_cancellation)


@pytest.fixture
def codes(connect_faulty):
    db = connect_faulty()
    faults.install(db)
    db.execute("CREATE TABLE t (code bit(2048)); CREATE INDEX t_idx ON t USING mih (code)")
    return db


def is_cancelled(db, statement, at_write):
    faults.arm(db, Event.UPKEEP_WRITE, at_write, Action.CANCEL)
    try:
        db.execute(statement)
        faults.disarm(db)
    except errors.QueryCanceled:
        return True
    return False


def test_seals_that_always_time_out_fail_few_inserts(codes):
    failures = sum(is_cancelled(codes, INSERT_CODE, at_write=1) for _ in range(1000))
    assert 0 < failures < 30
    assert value(codes, "SELECT count(*) FROM t") == 1000 - failures


def test_vacuum_recovers_when_cancelled_merges_have_filled_the_index(codes):
    codes.execute(INSERT_CODE)
    to_seal = faults.count_events(codes, Event.UPKEEP_WRITE, lambda: codes.execute("VACUUM t"))
    for _ in range(159):
        codes.execute(INSERT_CODE)
        assert is_cancelled(codes, "SELECT pgsieve_compact('t_idx')", at_write=to_seal + 1)
    assert index_state(codes, "t_idx").segments == 160
    codes.execute(INSERT_CODE)
    codes.execute("VACUUM t")
    assert index_state(codes, "t_idx").segments <= 2
    verify(codes, "t_idx")


@for_each_method
def test_full_temporary_file_fails_a_merge_and_nothing_else(db, subject, run):
    workload = Workload(db, subject, run.rng)
    writer = workload.start(db, run.rng, 30_000)
    writer.commit(db, lambda: writer.insert(db, 10))
    db.execute("SET maintenance_work_mem = '1MB'; SET temp_file_limit = '100kB'")
    with pytest.raises(errors.ConfigurationLimitExceeded):
        db.execute(STATEMENTS["merge"])
    db.execute("RESET temp_file_limit")
    verify(db, "items_idx")
    db.execute(STATEMENTS["merge"])
    assert workload.rows_by_index(db) == writer.rows


def assert_hears_cancellations(db, run, index, statements):
    """By CPU time between checks for interrupts, which a busy machine does not change."""
    db.execute("SET max_parallel_maintenance_workers = 0; SET enable_seqscan = off")
    db.execute("SELECT fault_longest_deafness(); SELECT md5(repeat('deaf', 10000000))")
    assert value(db, "SELECT fault_longest_deafness()") > 0.02, "the measure itself is deaf"
    for statement in [
        f"CREATE INDEX items_idx ON items USING {index}",
        *statements,
        "INSERT INTO items SELECT -1 - id, tenant, source, key FROM items WHERE id % 8 = 0",
        "DELETE FROM items WHERE id % 3 = 0",
        STATEMENTS["vacuum"],
        STATEMENTS["check"],
    ]:
        db.execute(statement)
        seconds = value(db, "SELECT fault_longest_deafness()")
        print(f"{seconds} s: {statement[:50]}")
        assert seconds < 1, statement[:200]
        run.counts["statements"] += 1


@long_form
@for_each_method
def test_long_work_hears_a_cancellation_within_a_second(start_faulty_server, subject, run):
    db = start_faulty_server(maintenance_work_mem="1GB").session()
    faults.install(db)
    workload = Workload(db, subject, run.rng)
    workload.create_table(workload.prepare(db), "UNLOGGED")
    db.execute(f"""INSERT INTO items SELECT id, 0, n, key
                   FROM generate_series(1, {run.size(quick=40_000, full=2_000_000)}) id
                   JOIN pool ON n = id % {POOL_ROWS}""")
    shapes = ["SELECT count(*) FROM (SELECT id FROM items ORDER BY {d}) ordered"]
    shapes += ["SELECT count(*) FROM probes JOIN items ON {p_near}"]
    statements = map(workload.queries(run.rng).fill, shapes)
    assert_hears_cancellations(db, run, subject.index, statements)


RANDOM_VECTOR = "ARRAY(SELECT random() + id * 0 FROM generate_series(1, 16000))::vector"
RANDOM_CODE = (
    "(SELECT string_agg(sha512(int8send(id * 999 + i)), '') FROM generate_series(1, 125) i)"
)

# index: (key, distance from the first row)
WIDEST = {
    "mih (key)": (RANDOM_CODE, "key <~> (SELECT key FROM items LIMIT 1)"),
    "rbv (key)": (
        f"hypersphere({RANDOM_VECTOR}, 50)",
        "key <-> (SELECT center(key) FROM items LIMIT 1)",
    ),
    "scann (key vector_ip_ops)": (RANDOM_VECTOR, "key <#> (SELECT key FROM items LIMIT 1)"),
}


@long_form
@pytest.mark.parametrize("index", WIDEST, ids=lambda index: index.split()[0])
def test_widest_keys_hear_a_cancellation_within_a_second(start_faulty_server, index, run):
    db = start_faulty_server(maintenance_work_mem="1GB").session()
    faults.install(db)
    key, distance = WIDEST[index]
    db.execute(f"""SELECT setseed({run.rng.random()});
                   CREATE UNLOGGED TABLE items AS SELECT id, 0 tenant, 0 source, {key} key
                   FROM generate_series(1::bigint, {run.size(quick=60, full=3000)}) id""")
    assert_hears_cancellations(
        db, run, index, [f"SELECT id FROM items ORDER BY {distance} LIMIT 50"]
    )
