"""The pages of an approximate search are slices of one list."""

import numpy as np
import pytest

from tests.support.embeddings import Embeddings, clustered_vectors
from tests.support.queries import by_forced_index, by_seqscan, settings, value


@pytest.mark.parametrize("condition", ["true", "id % 4 = 0"])
def test_pages_by_offset_cursor_and_distance_agree(db, condition):
    vectors = clustered_vectors(np.random.default_rng(1), 20_012, 64, spread=2)
    items = Embeddings(db, vectors[12:]).load().create_index("WITH (recall = 0.8)")
    where, missed = f"WHERE {condition}", 0
    for query in vectors[:12]:
        whole = by_forced_index(db, items.nearest(query, "LIMIT 101", where))
        missed += len(set(by_seqscan(db, items.nearest(query, "LIMIT 101", where))) - set(whole))
        for first in range(0, 100, 20):
            page = by_forced_index(db, items.nearest(query, f"LIMIT 21 OFFSET {first}", where))
            assert page == whole[first : first + 21]
            beyond = f"{where} AND {items.distance(query)} > {page[0][1]!r}"
            assert by_forced_index(db, items.nearest(query, "LIMIT 20", beyond)) == page[1:]
        with settings(db, enable_seqscan="off"), db.transaction():
            db.execute(f"DECLARE pages CURSOR FOR {items.nearest(query, 'LIMIT 100', where)}")
            pages = [db.execute("FETCH 20 FROM pages").fetchall() for _ in range(5)]
        assert [row for page in pages for row in page] == whole[:100]
    assert missed > 20, "an exact search would pass this test too"


def test_long_vectors_of_rows_that_fail_the_filter_are_not_read(db):
    vectors = np.random.default_rng(1).standard_normal((3001, 600), np.float32)
    items = Embeddings(db, vectors[1:]).load().create_index()
    reads = """SELECT pg_stat_get_xact_numscans(indexrelid) FROM pg_index, pg_class c
               WHERE c.oid = 'items'::regclass AND indrelid = reltoastrelid"""
    with db.transaction():
        before = value(db, reads)
        rows = by_forced_index(db, items.nearest(vectors[0], where="WHERE id % 10 = 0"))
        assert value(db, reads) - before < 50
    assert [row[0] % 10 for row in rows] == [0] * 10
