"""Builds are reproducible, prune without changing the index, and keep to their memory."""

import re
import threading
from dataclasses import dataclass

import numpy as np
import psutil
import psycopg
import pytest

from tests.support.embeddings import Embeddings, clustered_vectors
from tests.support.queries import column, settings, value, verify
from tests.support.servers import wait_until

CREATE_INDEX = "CREATE INDEX items_idx ON items USING scann (v vector_l2_ops)"


@dataclass
class Built:
    pages: list
    evaluated: int
    pairs: int
    workers: int


def build(items, **values):
    """Builds under some settings. `pages` leaves out the stamps, which are random."""
    db, messages = items.db, []
    db.execute("CREATE EXTENSION IF NOT EXISTS pageinspect; DROP INDEX IF EXISTS items_idx")
    db.add_notice_handler(lambda notice: messages.append(notice.message_primary))
    with settings(db, client_min_messages="debug1", **values):
        items.create_index()
    report = re.search(r"evaluated (\d+) of (\d+) losses .* (\d+) workers", "\n".join(messages))
    pages = column(
        db,
        """SELECT md5(substr(get_raw_page('items_idx', block), 65))
           FROM generate_series(1, pg_relation_size('items_idx') / 8192 - 1) block""",
    )
    return Built(pages, *map(int, report.groups()))


@pytest.mark.parametrize(("metric", "spread"), [("l2", 0.3), ("ip", 1), ("cosine", 3)])
def test_pruning_kernels_and_workers_do_not_change_the_index(db, metric, spread):
    vectors = clustered_vectors(np.random.default_rng(1), 16_000, 160, spread)
    items = Embeddings(db, vectors, metric).load()
    db.execute("SET max_parallel_maintenance_workers = 0; SELECT pgsieve_kernel()")
    pruned = build(items)
    exhaustive = build(items, pgsieve__bound_pruning="off")
    assert pruned.pages == exhaustive.pages
    assert exhaustive.evaluated == exhaustive.pairs == pruned.pairs
    assert pruned.evaluated < pruned.pairs / 15
    assert build(items, pgsieve__kernel="plain").pages == pruned.pages

    db.execute("ALTER TABLE items SET (parallel_workers = 2)")
    parallel = build(items, max_parallel_maintenance_workers=2)
    assert (parallel.workers, parallel.pages) == (2, pruned.pages)
    refused = build(items, max_parallel_maintenance_workers=2, max_parallel_workers=0)
    assert (refused.workers, refused.pages) == (0, pruned.pages)
    verify(db, "items_idx")


def test_anisotropic_loss_shapes_the_index(db):
    items = Embeddings(db, clustered_vectors(np.random.default_rng(1), 4000, 32)).load()
    db.execute("SELECT pgsieve_kernel()")
    assert build(items, pgsieve__anisotropic_loss="off").pages != build(items).pages


@pytest.mark.parametrize("dimensions", [384, 768, 1536])
def test_index_takes_at_most_a_byte_a_dimension(db, dimensions):
    """These rows spill into a second leaf, which makes the largest index. A file grows by up
    to 64 pages at a time."""
    vectors = clustered_vectors(np.random.default_rng(1), 9000, dimensions, spread=2)
    Embeddings(db, vectors, type="halfvec").load().create_index()
    assert value(db, "SELECT pg_relation_size('items_idx')") <= vectors.size + 64 * 8192


@pytest.fixture
def large_table(db):
    """The entries alone would take 190 MB."""
    Embeddings(db, clustered_vectors(np.random.default_rng(1), 600, 400)).load()
    db.execute("ALTER TABLE items SET UNLOGGED")
    db.execute("""INSERT INTO items SELECT a.id, b.id, a.v + b.v FROM items a, items b
                  WHERE b.id < 375""")


def private_bytes(process):
    memory = process.memory_info()
    return memory.rss - memory.shared


def in_background(db, statement):
    """Returns the thread, and a list that receives the error if there is one."""
    errors = []

    def run():
        try:
            db.execute(statement)
        except psycopg.Error as error:
            errors.append(error)

    thread = threading.Thread(target=run)
    thread.start()
    return thread, errors


def test_large_build_keeps_to_its_memory_shows_progress_and_can_be_cancelled(connect, large_table):
    builder, watcher = connect(), connect()
    backend = psutil.Process(builder.info.backend_pid)
    phase = (
        "SELECT max(phase) FROM pg_stat_progress_create_index WHERE datname = current_database()"
    )
    builder.execute("SET maintenance_work_mem = '16MB'; SELECT pgsieve_kernel()")
    before, peak, phases = private_bytes(backend), 0, set()
    thread, errors = in_background(builder, CREATE_INDEX)
    while thread.is_alive():
        peak = max(peak, private_bytes(backend))
        phases.add(value(watcher, phase))
        thread.join(0.01)
    assert not errors
    assert peak - before < 1.25 * 16 * 2**20
    assert {"reading table", "training", "writing segment"} <= {
        name.removeprefix("building index: ") for name in phases if name
    }
    verify(builder, "items_idx")

    builder.execute("DROP INDEX items_idx; ALTER TABLE items SET (parallel_workers = 1)")
    workers = "FROM pg_stat_activity WHERE leader_pid = %s"
    for stop in ("leader_pid", "pid"):
        thread, errors = in_background(builder, CREATE_INDEX)
        wait_until(lambda: value(watcher, f"SELECT count(*) {workers}", [backend.pid]))
        watcher.execute(f"SELECT pg_cancel_backend({stop}) {workers}", [backend.pid])
        thread.join()
        assert [type(error) for error in errors] == [psycopg.errors.QueryCanceled]
        assert value(watcher, f"SELECT count(*) {workers}", [backend.pid]) == 0
