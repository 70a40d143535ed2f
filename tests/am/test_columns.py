"""Filter columns give a sequential scan's answers, wherever the rows are kept."""

import numpy as np
import pytest

from tests.support.columns import Catalog
from tests.support.queries import index_state, last_scan, settings, verify
from tests.support.subjects import MIH_BIGINT, MIH_JACCARD, RBV, SCANN_L2, for_subjects

each_searcher = for_subjects([MIH_BIGINT, MIH_JACCARD, RBV, SCANN_L2])


@each_searcher
def test_random_conditions_hold_through_inserts_merges_and_vacuum(db, subject):
    rng = np.random.default_rng(15)
    items = Catalog(db, subject, 16_000).load(stop=12_000)
    with settings(db, maintenance_work_mem="1MB"):
        items.create_index()
    items.check_at_random(rng, 25)

    for start in range(12_000, 16_000, 500):
        items.load(start, start + 500)
    db.execute("UPDATE items SET tenant = tenant + 1, tags = NULL WHERE id % 400 = 0")
    assert index_state(db, "items_idx").tail_rows > 0
    items.check_at_random(rng, 15)
    verify(db, "items_idx")

    db.execute("DELETE FROM items WHERE id % 11 = 0")
    db.execute("VACUUM items")
    items.check_at_random(rng, 10)
    db.execute("DELETE FROM items WHERE id % 13 = 0")
    db.execute("VACUUM items")
    assert index_state(db, "items_idx").dead_rows > 0
    items.check_at_random(rng, 10)
    db.execute("SELECT pgsieve_compact('items_idx')")
    verify(db, "items_idx")
