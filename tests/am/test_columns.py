"""Filter columns give a sequential scan's answers, wherever the rows are kept."""

import subprocess

import numpy as np
import pytest
from psycopg import errors

from tests.support.columns import COLUMNS, Catalog
from tests.support.queries import by_forced_index, index_state, last_scan, settings, value, verify
from tests.support.subjects import MIH_BIGINT, MIH_BYTEA, MIH_JACCARD, RBV, SCANN_L2, for_subjects


@for_subjects([MIH_BIGINT, MIH_BYTEA, MIH_JACCARD, RBV, SCANN_L2])
def test_random_conditions_hold_through_inserts_merges_and_vacuum(db, subject):
    rng = np.random.default_rng(len(subject.name))
    items = Catalog(db, subject, 11_000).load(stop=9000)
    with settings(db, maintenance_work_mem="1MB"):  # so that every sort spills
        items.create_index()
    items.check_at_random(rng, 12)

    for start in range(9000, 11_000, 500):
        items.load(start, start + 500)
    db.execute("UPDATE items SET tenant = tenant + 1, tags = NULL WHERE id % 400 = 0")
    assert index_state(db, "items_idx").tail_rows > 0
    items.check_at_random(rng, 8)

    db.execute("VACUUM items")
    assert index_state(db, "items_idx").segments <= 3
    db.execute("DELETE FROM items WHERE id % 13 = 0")
    db.execute("VACUUM items")
    assert index_state(db, "items_idx").dead_rows > 0
    items.check_at_random(rng, 6)
    db.execute("DELETE FROM items WHERE id % 4 > 0")
    db.execute("VACUUM items")
    assert index_state(db, "items_idx").dead_rows == 0
    items.check_at_random(rng, 4)
    verify(db, "items_idx")


@for_subjects([MIH_BIGINT, MIH_JACCARD, RBV])
def test_work_follows_the_rows_that_pass(db, subject):
    columns = {name: COLUMNS[name] for name in ["tenant", "created"]}
    items = Catalog(db, subject, 12_000, columns).load().create_index()
    for condition in [
        "tenant = 40",
        "created < '2020-01-05'",
        "tenant = 40 AND created > '2021-1-1'",
    ]:
        passing = value(db, f"SELECT count(*) FROM items WHERE {condition.split('AND')[0]}")
        assert len(by_forced_index(db, items.nearest(condition))) == 10
        work = last_scan(db)
        assert work.candidates + work.scanned <= passing < 100
        assert work.pages < 150


def test_partitions_and_a_dump_keep_the_columns(server, db):
    items = Catalog(db, RBV, 3000, partitioning="PARTITION BY HASH (id)")
    for n in range(2):
        db.execute(
            f"CREATE TABLE items{n} PARTITION OF items FOR VALUES WITH (MODULUS 2, REMAINDER {n})"
        )
    items.load(stop=2500).create_index().load(2500)
    assert (before := items.check_nearest(condition := "tenant < 9 AND tags && '{t1}'"))

    uri = server.uri_for(db.info.dbname)
    dump = subprocess.check_output([server.bin_folder / "pg_dump", "-Fc", "-t", "items*", uri])
    db.execute("DROP TABLE items")
    subprocess.run([server.bin_folder / "pg_restore", "-e", "-d", uri], input=dump, check=True)
    assert items.check_nearest(condition) == before


def test_a_parallel_build_of_a_key_before_an_expression(db):
    items = Catalog(db, SCANN_L2, 6000).load()
    db.execute("ALTER TABLE items SET (parallel_workers = 1)")
    items.create_index("(tenant % 7), flag", how="CONCURRENTLY")
    db.execute("DELETE FROM items WHERE id % 3 > 0")
    db.execute("VACUUM items")
    assert items.check_nearest("tenant % 7 = 3 AND flag")
    verify(db, "items_idx")


@pytest.mark.parametrize("where", ["segment", "tail"])
def test_verify_finds_a_value_that_has_changed(db, connect, where):
    items = Catalog(db, MIH_BIGINT, 300)
    shifted = "CREATE OR REPLACE FUNCTION f(n int) RETURNS int IMMUTABLE RETURN n + (n = {})::int"
    db.execute(shifted.format(-1))
    items.load(stop=200).create_index("flag, f(id)").load(200)
    verify(db, "items_idx")
    db.execute(shifted.format({"segment": 50, "tail": 250}[where]))
    with pytest.raises(errors.IndexCorrupted, match="another value in a filter column"):
        verify(connect(), "items_idx")
