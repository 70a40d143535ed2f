"""A zeroed, missing or misplaced page is a clear error, never a shorter answer or a crash."""

from contextlib import suppress

import numpy as np
import pytest
from psycopg import errors

from tests.support.queries import by_forced_index, value, verify
from tests.support.shapes import BY_INDEX, BY_SEQSCAN, assert_ranking, results_of
from tests.support.soak import long_form
from tests.support.subjects import SOME_WITH_COLUMNS, for_subjects
from tests.support.workload import Workload

PAGE = 8192
VERSION_OFFSET = 68
DAMAGE_ERRORS = (errors.IndexCorrupted, errors.DataCorrupted)

for_each_method = for_subjects(SOME_WITH_COLUMNS)


def evict(db):
    while value(db, "SELECT buffers_skipped FROM pg_buffercache_evict_relation('items_idx')"):
        pass


class Patient:
    """An index with segments, tombstones, NULLs and a tail, whose file can be changed at will."""

    def __init__(self, start_server, subject, rng):
        # Checksums would catch a misplaced page first, and many servers run without them.
        self.server, self.rng = start_server(ignore_checksum_failure=True), rng
        self.db = self.server.session()
        self.db.execute("CREATE EXTENSION pg_buffercache")
        self.workload = Workload(self.db, subject, rng)
        self.reset()

    def reset(self):
        db = self.db
        self.writer = writer = self.workload.start(db, self.rng, 6000)
        writer.commit(db, lambda: writer.delete(db, 200))
        db.execute("VACUUM (INDEX_CLEANUP on) items")
        writer.commit(db, lambda: writer.insert(db, 700))
        self.path = self.server.data_folder / value(db, "SELECT pg_relation_filepath('items_idx')")
        evict(db)
        self.sound = self.path.read_bytes()
        self.used = [block for block in range(len(self.sound) // PAGE) if any(self.page(block))]

    def page(self, block):
        return self.sound[block * PAGE : (block + 1) * PAGE]

    def store(self, content):
        evict(self.db)
        self.path.write_bytes(content)

    def harm(self, how, block):
        before, after = self.sound[: block * PAGE], self.sound[(block + 1) * PAGE :]
        other = self.rng.choice([other for other in self.used if other != block])
        rest = {
            "zeroed": bytes(PAGE) + after,
            "misplaced": self.page(other) + after,
            "truncated": b"",
            "cut short": self.page(block)[: PAGE // 2],
        }[how]
        self.store(before + rest)

    def is_noticed_by_queries(self):
        """In a new session, which has no copy of any page."""
        noticed = False
        shapes = ["", "WHERE {near} ORDER BY 2", "ORDER BY 2 LIMIT 10"]
        with self.server.connect() as db:
            self.workload.prepare(db)
            for shape in shapes:
                query = f"SELECT id, {{d}} FROM items {shape or 'ORDER BY 2'}"
                query = self.workload.queries(self.rng).fill(query)
                try:
                    with db.transaction():
                        assert_ranking(*results_of(db, [BY_INDEX, query, BY_SEQSCAN, query]), query)
                except DAMAGE_ERRORS as error:
                    assert_is_clear(error)
                    noticed = True
        return noticed


def assert_is_clear(error):
    ours = "items_idx" in error.diag.message_primary and "REINDEX" in error.diag.message_hint
    assert ours or "could not read block" in error.diag.message_primary, error


@long_form
@for_each_method
def test_any_damaged_page_is_reported_and_reindex_repairs_it(start_server, subject, run):
    patient, rng = Patient(start_server, subject, run.rng), run.rng
    for how in ("zeroed", "misplaced", "truncated", "cut short"):
        blocks = patient.used[:2] + patient.used[-2:] + rng.sample(patient.used, 3)
        for block in run.size(quick=blocks, full=patient.used):
            patient.harm(how, block)
            with pytest.raises(DAMAGE_ERRORS) as raised:
                verify(patient.db, "items_idx")
            assert_is_clear(raised.value)
            run.counts.update(
                ["damaged pages"] + ["met by queries"] * patient.is_noticed_by_queries()
            )
        patient.store(patient.sound)
    assert run.counts["met by queries"] > run.counts["damaged pages"] / 3

    for how in ["zeroed", "misplaced", "truncated"] * run.size(quick=1, full=15):
        db, writer = patient.db, patient.writer
        patient.harm(how, rng.choice(patient.used))
        with suppress(*DAMAGE_ERRORS):
            writer.commit(db, lambda: writer.insert(db, 5000))  # noqa: B023
        for statement in ("VACUUM items", "SELECT pgsieve_compact('items_idx')"):
            with suppress(*DAMAGE_ERRORS):
                db.execute(statement)
        patient.is_noticed_by_queries()
        db.execute("REINDEX INDEX items_idx")
        verify(db, "items_idx")
        assert patient.workload.rows_by_index(db) == writer.rows
        run.counts["repairs"] += 1
        patient.reset()
    assert "terminated by signal" not in patient.server.read_log()


@for_each_method
def test_verify_finds_lost_writes_and_an_unknown_format_is_named(start_server, subject, run):
    patient = Patient(start_server, subject, run.rng)
    db, sound = patient.db, patient.sound
    patient.writer.commit(db, lambda: patient.writer.insert(db, 1))
    patient.store(sound)
    with pytest.raises(errors.IndexCorrupted, match="missing from the index"):
        verify(db, "items_idx")

    patient.store(sound[:VERSION_OFFSET] + b"\x63\x00\x00\x63" + sound[VERSION_OFFSET + 4 :])
    with pytest.raises(errors.FeatureNotSupported, match=r"(?s)unknown format version.*REINDEX"):
        patient.workload.rows_by_index(db)


def test_a_filter_columns_list_out_of_order_is_reported(start_server):
    server = start_server(ignore_checksum_failure=True)
    db = server.session()
    db.execute("""CREATE EXTENSION pg_buffercache;
                  CREATE TABLE items AS SELECT ARRAY[n, 1]::vector(2) AS v, 1 AS tenant
                  FROM generate_series(1, 50) n;
                  CREATE INDEX items_idx ON items USING scann (v vector_l2_ops, tenant)""")
    path = server.data_folder / value(db, "SELECT pg_relation_filepath('items_idx')")
    evict(db)
    rows = np.arange(50, dtype=np.uint32)
    path.write_bytes(path.read_bytes().replace(rows.tobytes(), rows[::-1].tobytes()))
    with pytest.raises(errors.IndexCorrupted, match="filter column"):
        by_forced_index(db, "SELECT v FROM items WHERE tenant = 1 ORDER BY v <-> '[0,0]'")
