"""Searches under a filter column, by each route: listed rows, sketches and the tree."""

import numpy as np
import pytest

from tests.support.embeddings import OPERATORS, Embeddings, as_literal, clustered_vectors
from tests.support.queries import (
    assert_same_ranking,
    by_forced_index,
    last_scan,
    settings,
    verify,
)

ROWS, QUERIES = 30_000, 100


def clustered_tenants(vectors):
    """Tenant t holds the rows nearest to row t, so most queries lie far from it."""
    tenants = np.zeros(len(vectors), int)
    for tenant, size in ((3, 9000), (2, 3000), (1, 200)):
        free = np.flatnonzero(tenants == 0)
        apart = ((vectors[free] - vectors[tenant]) ** 2).sum(axis=1)
        tenants[free[apart.argsort()[:size]]] = tenant
    return tenants


@pytest.mark.parametrize(
    ("metric", "has_sketches"), [("ip", True), ("l2", True), ("cosine", False)]
)
def test_recall_holds_for_tenants_far_from_the_query(db, metric, has_sketches):
    vectors = clustered_vectors(np.random.default_rng(3), ROWS + QUERIES, 96, 1.5)
    queries, tenants = vectors[ROWS:], clustered_tenants(vectors[:ROWS])
    items = Embeddings(db, vectors[:ROWS], metric).load(tenants=tenants)
    items.create_index(columns=["id", "tenant" if has_sketches else "(ARRAY[tenant])"])
    order, ids = items.true_order(queries), np.arange(ROWS)
    for chosen, least_id in (([1], 0), ([2], 0), ([3], 0), ([0], 0), ([1, 3], 9000)):
        passes = np.isin(tenants, chosen) & (ids >= least_id)
        among = "tenant = ANY ({})" if has_sketches else "ARRAY[tenant] && {}"
        condition = f"{among.format(f'ARRAY{chosen}')} AND id >= {least_id}"
        nearest = (
            f"SELECT id FROM items WHERE {condition} ORDER BY v {OPERATORS[metric]} q LIMIT 10"
        )
        batch = f"SELECT id FROM unnest(%s::vector[]) q, LATERAL ({nearest}) hit"
        rows = by_forced_index(db, batch, [list(map(as_literal, queries))])
        true = order[passes[order]].reshape(QUERIES, -1)[:, :10]
        pairs = zip(np.reshape(rows, (QUERIES, 10)), true, strict=True)
        assert np.mean([np.isin(*pair) for pair in pairs]) >= 0.94, condition

        work = last_scan(db)
        assert work.returned < 20 * QUERIES, condition
        assert (work.scanned + work.rechecked) / QUERIES < 1500, condition
        if chosen == [2]:
            assert (work.probes == 0) == has_sketches


def test_a_long_limit_gets_every_row_of_a_tenant_after_a_merge_too(db):
    """Equal rows, zero vectors and outliers have no sketches."""
    vectors = clustered_vectors(np.random.default_rng(1), 24_000, 40)
    vectors[::50] = 0
    vectors[1::1000] *= 1e20
    for with_clump in (False, True):
        if with_clump:
            vectors[2::9] = vectors[2]
        items = Embeddings(db, vectors, "cosine")
        tenants = np.arange(len(vectors)) % 7
        items.load(stop=20_000, tenants=tenants).create_index(columns=["tenant"])
        items.load(20_000, tenants=tenants)
        db.execute("DELETE FROM items WHERE id % 11 = 0")
        db.execute("SELECT pgsieve_compact('items_idx')" if with_clump else "VACUUM items")
        verify(db, "items_idx")
        for where in ("WHERE tenant = 2", "WHERE tenant IN (0, 2)"):
            with settings(db, enable_sort="off"):
                query = items.nearest(vectors[2], "LIMIT 8000", where)
                assert_same_ranking(db, query, run=by_forced_index)
        by_forced_index(db, items.nearest(vectors[2], where="WHERE tenant = 2"))
        assert last_scan(db).scanned == 0
        assert last_scan(db).rechecked < 600


def test_a_radius_that_just_reaches_many_equal_rows_loses_none(db):
    vectors = clustered_vectors(np.random.default_rng(1), 6000, 40)
    vectors[2::6] = vectors[2]
    items = Embeddings(db, vectors, "l2").load(tenants=np.arange(len(vectors)) % 5 // 4)
    items.create_index(columns=["tenant"])
    for query, radius in ((vectors[2], 0), (vectors[2], 0.001), (vectors[2] + 0.01, 0.06325)):
        for among in ("", "AND tenant = 0"):
            where = f"WHERE {items.distance(query)} <= {radius} {among}"
            assert len(by_forced_index(db, items.nearest(query, "LIMIT 300", where))) == 300
    by_forced_index(db, items.nearest(vectors[2]))
    assert last_scan(db).rechecked < 100
