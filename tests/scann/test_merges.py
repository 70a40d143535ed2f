"""Vacuum keeps a tree while the rows stay like its own, and then costs only what changed."""

import numpy as np
import pytest

from tests.scann.test_exact import assert_exact
from tests.scann.test_recall import TOLERANCE, make_data, miss_rate
from tests.support.embeddings import Embeddings
from tests.support.queries import by_index, index_state, settings, verify

TRAINED = 20_000


def pairs_in_vacuum(db):
    """How many pairs of a row and a centroid its largest merge weighed."""
    messages = []
    db.add_notice_handler(note := lambda notice: messages.append(notice.message_primary))
    with settings(db, client_min_messages="debug1"):
        db.execute("VACUUM (PARALLEL 0) items")
    db.remove_notice_handler(note)
    assert index_state(db, "items_idx").segments == 1
    verify(db, "items_idx")
    return max(int(line.split()[4]) for line in messages if line.startswith("scann evaluated"))


@pytest.mark.parametrize(("metric", "spread"), [("cosine", 1.5), ("ip", 0.4)])
def test_merge_assigns_only_the_new_rows_until_half_have_changed(db, metric, spread):
    vectors, queries = make_data(TRAINED + 11_000, 80, spread)
    vectors[[5, TRAINED + 5]] = 0
    vectors[[6, TRAINED + 6]] *= 1e20
    items = Embeddings(db, vectors, metric).load(stop=TRAINED).create_index(columns=["id"])
    pairs_for_a_row = TRAINED / 64 * 1.1

    items.load(TRAINED, TRAINED + 4000)
    assert 0 < pairs_in_vacuum(db) < 4000 * pairs_for_a_row
    db.execute("DELETE FROM items WHERE id % 3 = 1")
    assert pairs_in_vacuum(db) == 0

    assert_exact(db, items, queries[0])
    with np.errstate(invalid="ignore"):
        order = items.true_order(queries)
    kept = order[(order % 3 != 1) & (order < TRAINED + 4000) & (order % TRAINED > 6)]
    db.execute("DELETE FROM items WHERE id % 20000 <= 6; CREATE INDEX ON items (tenant)")
    kept = kept.reshape(len(order), -1)
    assert miss_rate(items, queries, kept) <= TOLERANCE * 0.05
    listed = by_index(db, items.nearest(queries[0], "LIMIT 1", "WHERE tenant < 20"))
    assert listed[0][0] == kept[0][kept[0] % 1000 < 20][0]

    items.load(TRAINED + 4000)
    assert pairs_in_vacuum(db) > TRAINED * pairs_for_a_row


@pytest.mark.parametrize("drift", ["a new topic", "one row, often"])
def test_merge_trains_anew_where_new_rows_are_unlike_the_old(db, drift):
    vectors, _ = make_data(TRAINED + 3000, 48, spread=1)
    noise = np.random.default_rng(1).standard_normal((3000, 48))
    vectors[TRAINED:] = noise if drift == "a new topic" else vectors[0] + noise / 100
    Embeddings(db, vectors).load(stop=TRAINED).create_index().load(TRAINED)
    assert pairs_in_vacuum(db) > TRAINED * TRAINED / 64
