"""A streaming standby gives the right answer or SQLSTATE 40001, also across its promotion."""

from itertools import product

import pytest
from psycopg import errors

from tests.support.load import Load
from tests.support.queries import by_forced_index, value, verify
from tests.support.servers import wait_until
from tests.support.shapes import BY_INDEX, OpenScan, results_of
from tests.support.soak import FORM, long_form
from tests.support.subjects import MIH_BIT, SOME_WITH_COLUMNS
from tests.support.workload import Workload

# The standby's CPU stands for an older one.
STANDBY = {"pgsieve.kernel": "plain", "wal_receiver_status_interval": 1}

# The quick form tries each setting with one method.
with_and_without_feedback = pytest.mark.parametrize(
    ("subject", "feedback"),
    list(product(SOME_WITH_COLUMNS, [False, True]))[:: 1 if FORM else 3],
    ids=lambda value: getattr(value, "name", None),
)


def start_pair(start_server, feedback, **settings):
    primary = start_server(wal_keep_size="1GB", **settings)
    standby = primary.start_standby(
        hot_standby_feedback=feedback, max_standby_streaming_delay="2s", **STANDBY
    )
    if feedback:
        heard = "SELECT count(backend_xmin) FROM pg_stat_replication"
        db = primary.session()
        wait_until(lambda: value(db, heard))
    return primary, standby


def promote(standby):
    assert value(standby.session(), "SELECT pg_promote()")


def on_standby(standby, step):
    def attempt(db, rng, counts):
        try:
            step(db, rng, counts)
        except errors.OperationalError as error:
            # PostgreSQL ends an idle session that is in the way, which may lose the message.
            if "conflict with recovery" not in (standby.read_log() if db.closed else str(error)):
                raise
            ours = error.sqlstate == "40001" and "ndex" in error.diag.message_detail
            counts["40001 from pgsieve" if ours else "conflicts of PostgreSQL's own"] += 1

    return standby, attempt


@long_form
@with_and_without_feedback
def test_standby_under_load_is_right_or_says_40001(start_server, subject, feedback, run):
    primary, standby = start_pair(start_server, feedback)
    load = Load(primary, subject, run, writers=8, rows=8000)
    standby.catch_up_with(primary)
    readers = [on_standby(standby, step) for step in (load.read, load.read_old_snapshot)]
    seconds = run.seconds(quick=2, full=300 / len(SOME_WITH_COLUMNS))
    load.run_for(seconds, load.on_primary(load.keep_up, load.administer) + readers)
    assert run.counts["queries"] > 0

    standby.catch_up_with(primary)
    assert "terminated by signal" not in standby.read_log()
    primary.crash()
    db = load.workload.prepare(standby.session())
    assert value(db, "SELECT pgsieve_kernel()") == "plain"
    verify(db, "items_idx")
    promote(standby)
    assert load.workload.rows_by_index(db) == load.rows()
    load.server = standby
    load.run_for(0.3, load.on_primary(load.keep_up, load.read))
    db.execute("SELECT pgsieve_compact('items_idx'), pgsieve_verify('items_idx')")
    assert load.workload.rows_by_index(db) == load.rows()


@with_and_without_feedback
def test_pages_are_reused_under_a_standbys_scan_only_without_feedback(
    start_server, subject, feedback, run
):
    primary, standby = start_pair(start_server, feedback)
    db = primary.session()
    workload = Workload(db, subject, run.rng)
    writer = workload.start(db, run.rng, 8000)
    standby.catch_up_with(primary)
    scans = []
    for _ in range(2):
        reader = workload.prepare(standby.session())
        reader.execute("BEGIN")
        scans.append(OpenScan(reader, workload.ranking(run.rng)))

    # No heap row dies, so PostgreSQL sees no conflict of its own.
    for _ in range(3):
        writer.commit(db, lambda: writer.insert(db, 1))
        db.execute("SELECT pgsieve_compact('items_idx')")
    standby.catch_up_with(primary)
    for scan in scans:
        if feedback:
            scan.finish()
        else:
            with pytest.raises(errors.SerializationFailure, match="reused"):
                scan.finish()
        if scan is scans[0]:
            promote(standby)  # the second scan began on a standby, and ends on a primary


def test_damage_on_a_standby_is_not_taken_for_a_conflict(start_server, run):
    primary = start_server()
    db = primary.session()
    workload = Workload(db, MIH_BIT, run.rng)
    workload.start(db, run.rng, 6000)
    standby = primary.start_standby(ignore_checksum_failure=True)
    standby.stop()
    path = standby.data_folder / value(db, "SELECT pg_relation_filepath('items_idx')")
    with path.open("r+b") as file:
        misplaced = file.read(2 * 8192)[8192:]
        file.write(misplaced)
    standby.start()
    with pytest.raises(errors.IndexCorrupted, match="Block 2 should be"):
        verify(standby.session(), "items_idx")


@pytest.mark.parametrize(
    "build",
    [
        "CREATE INDEX CONCURRENTLY twin_idx ON items USING mih (key)",
        "REINDEX INDEX CONCURRENTLY items_idx",
        "REINDEX INDEX items_idx",
    ],
)
def test_index_built_after_a_standbys_snapshot_gives_no_shorter_answer(start_server, build, run):
    primary, standby = start_pair(start_server, feedback=True)
    db = primary.session()
    workload = Workload(db, MIH_BIT, run.rng)
    workload.start(db, run.rng, 20)
    standby.catch_up_with(primary)
    reader = workload.prepare(standby.session())
    with pytest.raises(errors.SerializationFailure, match="built"), reader.transaction():
        value(reader, "SELECT 1")
        db.execute("DELETE FROM items WHERE id < 10")
        db.execute(build)
        standby.catch_up_with(primary)
        (rows,) = results_of(reader, [BY_INDEX, workload.ranking(run.rng)])
        assert len(rows) == 20
    assert len(by_forced_index(reader, workload.ranking(run.rng))) == 10
