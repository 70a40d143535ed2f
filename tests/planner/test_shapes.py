"""Searches as applications write them use the index, and cost what a plain top ten does."""

import itertools

import numpy as np
import pytest

from tests.support.embeddings import Embeddings, as_literal, clustered_vectors
from tests.support.queries import (
    by_forced_index,
    by_index,
    by_seqscan,
    column,
    last_scan,
    plan_nodes,
    settings,
    sieve_scans,
)

ROWS = 6000
_role_numbers = itertools.count()

# {d} is the distance to the query, which is also row 5. All of these give its nearest rows.
SIMILARITIES = [
    "SELECT id FROM {t} ORDER BY 1 - {d} DESC LIMIT {k}",
    "SELECT id FROM (SELECT id, 1 - {d} AS score FROM {t}) s ORDER BY score DESC LIMIT {k}",
    "WITH s AS (SELECT id, {d} * -1 AS ip FROM {t}) SELECT id FROM s ORDER BY ip DESC LIMIT {k}",
    "SELECT id FROM {t} ORDER BY 1 / (1 + {d}) DESC NULLS LAST LIMIT {k}",
    "SELECT id FROM {t} WHERE 1 - {d} > -1 ORDER BY (1 - {d})::real DESC LIMIT {k}",
]
RANKS = [
    "SELECT id FROM (SELECT id, rank() OVER (ORDER BY {d}) FROM {t} ORDER BY {d} LIMIT {k}) s",
    """WITH s AS (SELECT id, row_number() OVER (ORDER BY {d}) AS rank_ix FROM {t}
                  ORDER BY rank_ix LIMIT least({k} / 2, 30) * 2) SELECT id FROM s""",
    """SELECT id FROM (SELECT id, dense_rank() OVER (ORDER BY 1 - {d} DESC) AS place FROM {t}
                       ORDER BY place LIMIT {k}) s""",
]
JOINS = [
    "SELECT t.id FROM {t} t, (SELECT v FROM items WHERE id = 5) q ORDER BY t.v <=> q.v LIMIT {k}",
    """WITH q AS MATERIALIZED (SELECT {q} AS v)
       SELECT id FROM {t} t, q WHERE 1 - (t.v <=> q.v) > -1 ORDER BY 1 - (t.v <=> q.v) DESC
       LIMIT {k}""",
    """SELECT t.id FROM {t} t JOIN probes q ON q.name = 'five' ORDER BY q.v <=> t.v LIMIT {k}""",
]
UNIONS = [
    """SELECT id FROM (SELECT id, v FROM {t} WHERE tenant >= 0
                       UNION ALL SELECT id, v FROM spare WHERE tenant < 0) u
       ORDER BY {d} LIMIT {k}""",
]
THRESHOLDS = [
    "SELECT id FROM {t} WHERE 1 - {d} > 1 - {r} ORDER BY {d} LIMIT {k}",
    "SELECT id FROM {t} WHERE {d} < {r} ORDER BY {d} LIMIT least({k}, 200)",
    "SELECT id FROM {t} WHERE tenant >= 0 AND {d} < {r} ORDER BY 1 - {d} DESC LIMIT {k}",
    """SELECT t.id FROM {t} t, items q WHERE q.id = 5 AND t.v <=> q.v < {r}
       ORDER BY t.v <=> q.v LIMIT {k}""",
]


@pytest.fixture
def items(db):
    vectors = clustered_vectors(np.random.default_rng(4), ROWS, 32)
    items = Embeddings(db, vectors, "cosine").load().create_index()
    db.execute("""
        ALTER TABLE items ADD PRIMARY KEY (id);
        CREATE TABLE spare AS SELECT * FROM items LIMIT 3;
        CREATE TABLE probes AS SELECT 'five' AS name, v FROM items WHERE id = 5;
        ANALYZE spare, probes""")
    return items


def fill(shape, items, **changes):
    query = f"'{as_literal(items.vectors[5])}'::vector"
    values = {"t": "items", "k": 10, "q": query} | changes
    return shape.format(d=f"(v <=> {values['q']})", **values)


def partition(db):
    db.execute("""
        CREATE TABLE parts (LIKE items) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF parts FOR VALUES FROM (MINVALUE) TO (3000);
        CREATE TABLE high PARTITION OF parts DEFAULT;
        INSERT INTO parts TABLE items; ANALYZE parts;
        CREATE INDEX ON parts USING scann (v vector_cosine_ops)""")


def restrict_rows(db, table):
    role = f"shapes_test_{next(_role_numbers)}"
    db.execute(f"""
        CREATE ROLE {role}; GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role};
        GRANT CREATE ON SCHEMA public TO {role};
        ALTER TABLE {table} ENABLE ROW LEVEL SECURITY;
        CREATE POLICY half ON {table} USING (tenant < 500); SET ROLE {role}""")


def last_work(db):
    """A role under row security may not see the counts."""
    with settings(db, role="none"):
        return last_scan(db)


def rows_and_work(db, query):
    """The work is that of the last scan to end, which for partitions is one of them."""
    db.execute("SELECT FROM items ORDER BY v <=> (SELECT v FROM probes) LIMIT 500")
    rows = column(db, query)
    return rows, last_work(db)


@pytest.mark.parametrize("table", ["items", "parts"])
@pytest.mark.parametrize("security", ["open", "policy"])
def test_each_shape_gives_the_plain_answer_for_the_plain_work(db, items, table, security):
    if table == "parts":
        partition(db)
    if security == "policy":
        restrict_rows(db, table)
    db.execute("SET plan_cache_mode = force_generic_plan")
    plain = fill("SELECT id, {d} FROM {t} ORDER BY 2 LIMIT {k}", items, t=table)
    nearest = by_index(db, plain)
    ids, plain_work = rows_and_work(db, plain)
    radius = (nearest[3][1] + nearest[4][1]) / 2
    arguments = fill("{q}, {k}, {r}", items, r=radius)

    for shape in SIMILARITIES + RANKS + JOINS + UNIONS + THRESHOLDS:
        body = fill(shape, items, t=table, q="$1", k="$2", r="$3")
        head = "(vector, int, float8) RETURNS SETOF int LANGUAGE"
        db.execute(f"""
            CREATE OR REPLACE FUNCTION in_sql{head} sql AS $${body}$$;
            CREATE OR REPLACE FUNCTION in_plpgsql{head} plpgsql
                AS $$BEGIN RETURN QUERY {body}; END$$""")
        for query in (
            fill(shape, items, t=table, r=radius),
            f"SELECT in_sql({arguments})",
            f"SELECT in_plpgsql({arguments})",
        ):
            rows, work = rows_and_work(db, query)
            assert rows == ids[: 4 if shape in THRESHOLDS else 10], (shape, query[:20])
            assert work.returned <= 30, (shape, query[:20])
            assert work.pages <= 1.5 * plain_work.pages, (shape, query[:20])
            assert work.candidates <= 1.5 * plain_work.candidates, (shape, query[:20])


def test_first_query_of_a_session_gets_the_same_plan(db, connect, items):
    for shape in [SIMILARITIES[0], RANKS[1], JOINS[0], UNIONS[0], THRESHOLDS[0]]:
        explain = f"EXPLAIN (COSTS OFF) {fill(shape, items, r=0.1)}"
        with connect() as fresh:
            assert column(fresh, explain) == column(db, explain)
        assert "approximate" in "".join(column(db, explain))


@pytest.fixture
def odd_items(db, items):
    """With NULLs, zero vectors and ties, both in a segment and among the newest rows."""
    zero = as_literal(np.zeros(32))
    change = f"""UPDATE items SET v = NULL WHERE id % 3000 = 100 + {{0}};
                 UPDATE items SET v = '{zero}' WHERE id % 3000 = 200 + {{0}};
                 UPDATE items SET v = (SELECT v FROM probes) WHERE id % 3000 = 300 + {{0}}"""
    db.execute(change.format(1))
    db.execute("REINDEX INDEX items_idx")
    db.execute(change.format(3))
    return items


def same(found, expected):
    return repr(found) == repr(expected)  # NaN differs from itself


@pytest.mark.parametrize("recall", [0.95, 1])
def test_nan_and_null_fall_where_a_sort_puts_them(db, odd_items, recall):
    db.execute(f"SET pgsieve.recall = {recall}")
    for key, direction in [
        ("1 - {d}", "DESC"),
        ("1 - {d}", "DESC NULLS LAST"),
        ("{d}", "NULLS FIRST"),
        ("-2 * (1 - {d})", "ASC"),
        ("round((1 - {d})::numeric, 1)", "DESC"),
        ("exp(-{d})", "DESC"),
    ]:
        for where in ("", "WHERE v IS NOT NULL", "WHERE 1 - {d} > 0.99", "WHERE {d} < 0.01"):
            shape = f"SELECT id, {key} FROM items {where} ORDER BY 2 {direction}, id"
            for limit in ["LIMIT 5"] if recall < 1 else ["LIMIT 20", ""]:
                query = fill(f"{shape} {limit}", odd_items)
                assert same(by_forced_index(db, query), by_seqscan(db, query)), (shape, limit)


def test_order_that_the_distance_does_not_give_uses_no_index(db, items):
    db.execute("CREATE INDEX ON items USING scann (v vector_ip_ops); SET enable_seqscan = off")
    for order in [
        "{d} DESC",
        "1 - {d}",
        "abs(0.5 - {d})",
        "1 / ({d} - 0.5) DESC",
        "1 / (1 + (v <#> {q})) DESC",
        "tenant - {d} DESC",
        "coalesce(1 - {d}, 0) DESC",
        "round({d}::numeric, tenant)",
    ]:
        assert not sieve_scans(db, fill(f"SELECT id FROM items ORDER BY {order} LIMIT 5", items))


def test_exact_threshold_under_row_security_loses_no_row(db, odd_items):
    restrict_rows(db, "items")
    db.execute("SET pgsieve.recall = 1")
    for bound, order, stops in [
        ("1 - {d} > 0.9", "{d}", False),  # NaN passes, and comes last
        ("1 - {d} > 0.9", "1 - {d} DESC", True),
        ("{d} < 0.1", "{d}", True),
        ("{d} < 0.1", "1 - {d} DESC", True),  # NaN fails, and comes first
        ("{d} = 0.1", "{d}", False),
    ]:
        query = fill(f"SELECT id FROM items WHERE {bound} ORDER BY {order}, id LIMIT 50", odd_items)
        found = by_forced_index(db, query)
        assert (last_work(db).returned < 100) == stops, (bound, order)
        assert found == by_seqscan(db, query), (bound, order)


def test_scan_that_a_threshold_ended_starts_again_for_the_next_row(db, items):
    restrict_rows(db, "items")
    db.execute("SET pgsieve.recall = 1")
    query = """SELECT a.id, b.id FROM items a, LATERAL (
                   SELECT id FROM items WHERE v <=> a.v < 0.2 ORDER BY v <=> a.v LIMIT 5) b
               WHERE a.id < 20 ORDER BY 1, 2"""
    assert by_index(db, query) == by_seqscan(db, query)


def test_ranks_equal_those_over_all_rows(db, odd_items):
    db.execute("SET pgsieve.recall = 1")
    ranks = "rank() OVER w AS r, dense_rank() OVER w AS dense"
    for outputs, window, rest in [
        (ranks, "{d}", "ORDER BY {d}, id DESC LIMIT 3"),
        (ranks, "{d}", "ORDER BY r, -id LIMIT 8 OFFSET 2"),
        (ranks, "1 - {d} DESC", "ORDER BY dense, id LIMIT 20"),
        ("row_number() OVER w AS n", "{d}, id", "ORDER BY n LIMIT 7 OFFSET (SELECT NULL::int)"),
        (ranks, "{d}", "ORDER BY r, id LIMIT (SELECT NULL::int) OFFSET 5990"),
        (ranks, "{d}", "ORDER BY r, id LIMIT 9223372036854775807 OFFSET 5990"),
    ]:
        shape = f"SELECT id, {outputs} FROM items WINDOW w AS (ORDER BY {window})"
        query = fill(f"{shape} {rest}", odd_items)
        kinds = [node["Node Type"] for node in plan_nodes(db, query)]
        assert "Limit" in kinds[kinds.index("WindowAgg") :], rest
        indexes = [node.get("Index Name") for node in plan_nodes(db, query)]
        # The largest limit asks for every row, so a plan without the index is right for it.
        assert "items_idx" in indexes or str(2**63 - 1) in rest, rest
        assert db.execute(query).fetchall() == by_seqscan(db, query), rest


def test_window_that_needs_later_rows_sees_them_all(db, items):
    for function, order in [
        ("percent_rank() OVER (ORDER BY {d})", "{d}"),
        ("count(*) OVER ()", "{d}"),
        ("rank() OVER (PARTITION BY tenant ORDER BY {d})", "2"),
        ("rank() OVER (ORDER BY {d})", "2 DESC"),
        ("rank() OVER (ORDER BY {d})", "id"),
        ("rank() OVER (ORDER BY {d}), rank() OVER (ORDER BY id)", "{d}"),
    ]:
        query = fill(f"SELECT id, {function} FROM items ORDER BY {order}, id LIMIT 5", items)
        assert [node["Node Type"] for node in plan_nodes(db, query)].count("Limit") == 1, function


def test_center_from_a_join_of_any_number_of_rows(db, odd_items):
    partition(db)
    db.execute("SET pgsieve.recall = 1")
    for table, centers in itertools.product(
        ("items", "parts"),
        (
            "items WHERE id = 7",
            "items WHERE id = -1",
            "items WHERE id IN (7, 8, 9)",
            "items WHERE id = 7 UNION ALL SELECT id, v FROM items WHERE id = 8",
            "items WHERE id = 101",  # NULL
        ),
    ):
        query = f"""SELECT t.v <=> q.v FROM {table} t, (SELECT id, v FROM {centers}) q
                    WHERE t.id % 5 <> q.id % 5 ORDER BY 1 LIMIT 6 OFFSET 3"""
        assert by_forced_index(db, query) == by_seqscan(db, query), (table, centers)


def test_center_from_one_row_allows_more_joins_and_sort_keys(db, items):
    db.execute("""CREATE TABLE tenants AS SELECT generate_series(0, 999, 2) AS tenant;
                  ALTER TABLE tenants ADD PRIMARY KEY (tenant); ANALYZE tenants""")
    for center in (
        "(SELECT v FROM items WHERE id = 5) q",
        "(SELECT v FROM probes LIMIT 1) q",
        "(SELECT avg(v) AS v FROM probes) q",
    ):
        query = f"""SELECT t.id FROM items t JOIN tenants USING (tenant), {center}
                    ORDER BY t.v <=> q.v, t.id LIMIT 10"""
        assert "approximate" in sieve_scans(db, query)[0]["Index Cond"]
        with settings(db, pgsieve__recall=1):
            assert by_forced_index(db, query) == by_seqscan(db, query)


def test_filtered_union_gives_the_rows_of_a_sort(db, odd_items):
    partition(db)
    db.execute("""
        SET pgsieve.recall = 1;
        CREATE VIEW halves AS SELECT id, v, 'a' AS kind FROM items WHERE id % 2 = 0
                    UNION ALL SELECT id, v, 'b' FROM parts WHERE id % 2 = 1""")
    for shape in [
        "SELECT id, kind FROM halves ORDER BY {d}, id DESC LIMIT 10 OFFSET 3",
        "SELECT id FROM halves WHERE id % 3 = (SELECT 0) ORDER BY 1 - {d} DESC, kind, id LIMIT 15",
        "SELECT h::text FROM halves h WHERE kind = 'b' AND {d} < 0.3 ORDER BY {d}, id LIMIT 10",
        "SELECT id FROM halves ORDER BY cosine_distance(v, {q}), id LIMIT 10",
        "SELECT id, rank() OVER (ORDER BY {d}) FROM halves ORDER BY 2, id LIMIT 10",
        """SELECT id, {d} FROM items WHERE id % 2 = 0 UNION ALL SELECT -id, {d} FROM items
           ORDER BY 2, 1 LIMIT 10""",
        """WITH c AS MATERIALIZED (SELECT 7 AS n) SELECT n, ARRAY(
               SELECT id FROM (SELECT id, v FROM items WHERE id % n = (TABLE c) - 7
                               UNION ALL SELECT id, v FROM spare WHERE id < n) u
               WHERE id > n ORDER BY {d}, id LIMIT n) FROM generate_series(2, 4) n""",
    ]:
        query = fill(shape, odd_items)
        assert by_forced_index(db, query) == by_seqscan(db, query), shape
    plan = plan_nodes(db, "SELECT id FROM halves ORDER BY id LIMIT 10")
    assert [node["Node Type"] for node in plan].count("Limit") == 1


def test_minimum_over_a_filtered_union_is_exact(db, items):
    query = """SELECT min(v <=> (SELECT v FROM probes))
               FROM (SELECT v FROM items UNION ALL SELECT v FROM items WHERE id % 2 < 1) u"""
    assert not any("approximate" in scan.get("Index Cond", "") for scan in sieve_scans(db, query))


def test_threshold_far_down_the_list_cuts_it_just_there(db, items):
    """So many rows are read that the search tests the filter itself, ahead of their turn."""
    restrict_rows(db, "items")
    db.execute("SET enable_seqscan = off")
    for vector in items.vectors[:5]:
        plain = by_index(db, items.nearest(vector, "LIMIT 400"))
        plain_work = last_work(db)
        where = f"WHERE {items.distance(vector)} <= {plain[299][1]}"
        assert by_index(db, items.nearest(vector, "LIMIT 400", where)) == plain[:300]
        assert last_work(db).returned <= plain_work.returned


@pytest.mark.parametrize("table", ["items", "parts"])
def test_each_shape_gives_way_to_the_plain_plan_under_a_rare_filter(db, items, table):
    partition(db)
    db.execute("INSERT INTO probes SELECT 'five', v FROM items WHERE id = 6")
    db.execute(f"CREATE VIEW rare AS SELECT * FROM {table} WHERE id % 1000 < 1")
    for shape in SIMILARITIES + RANKS + JOINS + UNIONS:
        query = fill(shape, items, t="rare", k=20)
        nodes = plan_nodes(db, query, options=", ANALYZE")
        assert [node["Switches"] for node in nodes if "Switches" in node] == [1], shape
        assert last_scan(db).returned < ROWS / 10, shape
        assert by_index(db, query) == by_seqscan(db, query), shape
