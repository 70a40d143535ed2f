"""A search that takes too long switches to the plan without the index, and no row is affected."""

import itertools
import threading

import numpy as np
import pytest

from tests.support.embeddings import Embeddings, clustered_vectors
from tests.support.queries import (
    assert_same_ranking,
    assert_same_rows,
    by_forced_index,
    by_index,
    by_seqscan,
    column,
    last_scan,
    plan_nodes,
    settings,
    sieve_scans,
    switches,
    value,
)
from tests.support.servers import wait_until
from tests.support.subjects import (
    MIH_BIGINT,
    ONE_FOR_EACH_FORMAT,
    ONE_FOR_EACH_METHOD,
    Items,
    for_subjects,
)

ROWS = 20_000

# The planner expects a third of the rows to pass this, however few do.
ONE_IN = "id % {} < 1"


def by_switching(db, query, parameters=None):
    assert any(node["Switches"] for node in switches(db, query, parameters)), query
    return by_index(db, query, parameters)


def use_workers(db):
    db.execute("SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = 0")
    db.execute("SET max_parallel_workers_per_gather = 2")


@pytest.fixture
def codes(db):
    """Hamming distances, so nearly every row ties with others."""
    return Items(db, MIH_BIGINT, rows=ROWS).load().create_index()


@pytest.fixture
def albums(db, codes):
    """Each album has 20 items."""
    db.execute("""CREATE TABLE albums AS SELECT n AS tenant, n AS number
                  FROM generate_series(0, 999) n;
                  ALTER TABLE albums ADD PRIMARY KEY (tenant);
                  CREATE INDEX by_tenant ON items (tenant); ANALYZE""")


@pytest.fixture
def parts(db, codes):
    db.execute("CREATE TABLE parts (LIKE items) PARTITION BY RANGE (id)")
    for number in range(4):
        bounds = f"FROM ({5000 * number}) TO ({5000 * (number + 1)})"
        db.execute(f"CREATE TABLE parts_{number} PARTITION OF parts FOR VALUES {bounds}")
    db.execute("INSERT INTO parts TABLE items; CREATE INDEX ON parts USING mih (key); ANALYZE")


@for_subjects(ONE_FOR_EACH_METHOD)
def test_a_filter_that_few_rows_pass_costs_a_small_part_of_the_index(db, subject):
    items = Items(db, subject, rows=ROWS).load()
    db.execute("""ALTER TABLE items ADD meta jsonb DEFAULT '{"lang": "en"}';
                  UPDATE items SET meta = '{"lang": "fi"}' WHERE id IN (5, 7000, 19000);
                  CREATE FUNCTION is_rare(id int) RETURNS bool STABLE LANGUAGE plpgsql COST 1
                  AS 'BEGIN RETURN id % 4000 = 0; END'""")
    items.create_index()
    db.execute("RESET pgsieve.recall")
    for where, rows in [
        ("meta ->> 'lang' > 'f'", 3),
        ("meta ->> 'lang' > 'x'", 0),
        ("is_rare(id)", 5),
    ]:
        query = items.nearest(where=f"WHERE {where}")
        assert len(assert_same_ranking(db, query, run=by_switching)) == rows
        assert last_scan(db).returned < ROWS / 15


def test_on_a_large_table_only_hopeless_searches_switch(db):
    db.execute("""CREATE TABLE items AS SELECT id, id / 20 AS album, hashint8extended(id, 0) AS key,
                      '{"lang": "en"}'::jsonb AS meta FROM generate_series(1, 200000) id;
                  CREATE TABLE albums AS SELECT generate_series(0, 1999) * 5 AS album;
                  ALTER TABLE albums ADD PRIMARY KEY (album);
                  CREATE INDEX ON items USING mih (key); ANALYZE""")

    def search(rest, center=0):
        query = f"SELECT id FROM items {rest} ORDER BY key <~> {center} LIMIT 10"
        (node,) = switches(db, query)
        return node["Switches"], len(node["Plans"]), last_scan(db).returned

    for share in (10, 100):
        for center in range(5):
            assert search(f"WHERE {ONE_IN.format(share)}", center)[:2] == (0, 1)
    switched, _, rows = search("WHERE meta ->> 'lang' = 'fi'")
    assert switched and 1000 < rows < 200_000 / 20

    # The plain plan is estimated to read all the items, and a trial shows that it reads none.
    switched, _, rows = search("JOIN albums USING (album) WHERE albums.album % 5 > 0")
    assert switched and rows < 500


def test_node_is_left_out_where_the_scan_cannot_be_long_or_is_forced(db, codes):
    assert not switches(db, codes.nearest(limit="LIMIT 100 OFFSET 100"))
    assert switches(db, codes.nearest(limit="LIMIT 100 OFFSET 101"))
    filtered = codes.nearest(where=f"WHERE {ONE_IN.format(5000)}")
    plan = "\n".join(column(db, f"EXPLAIN {filtered}"))
    assert "pgsieve switch" in plan and "Seq Scan" not in plan
    plan = "\n".join(column(db, f"EXPLAIN (ANALYZE, VERBOSE) {filtered}"))
    assert "Switches: 1" in plan and "Seq Scan" in plan
    for setting in ("enable_seqscan", "enable_sort"):
        with settings(db, **{setting: "off"}):
            assert sieve_scans(db, filtered) and not switches(db, filtered)


@for_subjects(ONE_FOR_EACH_METHOD)
def test_a_large_limit_switches(db, subject):
    items = Items(db, subject, rows=ROWS).load().create_index()
    db.execute("INSERT INTO items VALUES (-1, 0, NULL); SET plan_cache_mode = force_generic_plan")
    db.execute(f"PREPARE nearest (int) AS {items.nearest(limit='LIMIT $1')}")
    assert not switches(db, "EXECUTE nearest (200)")[0]["Switches"]
    for limit in (5000, 2 * ROWS):
        found = by_switching(db, f"EXECUTE nearest ({limit})")
        assert last_scan(db).returned < ROWS / 10
        expected = by_seqscan(db, items.nearest(limit=f"LIMIT {limit}"))
        assert [row[1] for row in found] == [row[1] for row in expected]
        assert len({row[0] for row in found}) == len(expected)


@pytest.mark.parametrize("workers", [False, True])
def test_pages_are_slices_of_one_list_though_rows_tie(db, codes, workers):
    if workers:
        use_workers(db)
    db.execute("SET plan_cache_mode = force_generic_plan; SET random_page_cost = 1")
    where = f"WHERE {ONE_IN.format(20)}"
    db.execute(f"PREPARE page (int, int) AS {codes.nearest(0, 'LIMIT $1 OFFSET $2', where)}")
    whole = by_switching(db, "EXECUTE page (NULL, 0)")
    assert sorted(whole) == sorted(by_seqscan(db, codes.nearest(0, "", where)))
    assert [row[1] for row in whole] == sorted(row[1] for row in whole)
    kinds = [node["Node Type"] for node in switches(db, "EXECUTE page (500, 0)")[0]["Plans"]]
    assert kinds[-1] == ("Gather Merge" if workers else "Sort")
    for start, size in [(0, 7), (7, 30), (20, 100), (37, 300), (300, 11), (600, 500)]:
        page = db.execute(f"EXECUTE page ({size}, {start})").fetchall()
        assert page == whole[start : start + size]


def test_rows_that_an_approximate_scan_missed_come_last(db):
    vectors = clustered_vectors(np.random.default_rng(2), ROWS, 48, spread=3)
    items = Embeddings(db, vectors).load().create_index()
    db.execute("SET pgsieve.recall = 0.1; SET plan_cache_mode = force_generic_plan")
    db.execute("SET random_page_cost = 1; SET cpu_tuple_cost = 0.1")
    query = items.nearest(-vectors[0], "LIMIT $1 OFFSET $2", f"WHERE {ONE_IN.format(2)}")
    db.execute(f"PREPARE page (int, int) AS {query}")
    by_switching(db, "EXECUTE page (1000, 0)")
    bounds = [0, 10, 300, 1000, 9000, 9990, 10_000]
    pages = [
        db.execute(f"EXECUTE page ({end - start}, {start})").fetchall()
        for start, end in itertools.pairwise(bounds)
    ]
    assert sorted(row[0] for page in pages for row in page) == list(range(0, ROWS, 2))
    assert pages[2][-1][1] <= pages[3][0][1]
    assert pages[-1][0][1] < pages[2][-1][1]


def test_a_join_that_matches_little_starts_from_the_other_table(db, codes, albums):
    for where, rows in [("number % 2000 > 1000", 0), ("number % 2000 > 998", 10)]:
        query = codes.nearest(where=f"JOIN albums USING (tenant) WHERE {where}")
        assert len(assert_same_ranking(db, query)) == rows
        assert last_scan(db).returned < 400


def test_a_join_to_a_stored_side_with_no_rows_ends_at_once(db, codes, albums):
    query = codes.nearest(where="JOIN albums ON id < number WHERE number % 2000 > 1000")
    with settings(db, random_page_cost=1):
        assert by_index(db, query) == []
        assert last_scan(db).returned <= 16
        assert not switches(db, query)[0]["Switches"]


def test_a_trial_that_is_cut_short_shows_no_function_a_hidden_row(db, codes, albums):
    db.execute("""CREATE TABLE blocked AS
                  SELECT id FROM generate_series(30000, 0, -1) id WHERE id % 1500 <> 7;
                  CREATE FUNCTION peek(id int, blocked int) RETURNS bool STABLE LANGUAGE plpgsql
                  AS 'BEGIN ASSERT blocked IS NOT NULL OR id % 1500 = 7;
                            RETURN blocked IS NULL; END' COST 1;
                  CREATE INDEX ON blocked (id); ANALYZE blocked""")
    query = codes.nearest(where="LEFT JOIN blocked b USING (id) WHERE peek(id, b.id)")
    assert_same_ranking(db, query, run=by_switching)
    assert switches(db, query)[0]["Trials"] > 0


def test_subqueries_and_unions_run_in_both_plans(db, codes, albums):
    db.execute("SET random_page_cost = 1")
    rare = "SELECT tenant FROM albums WHERE number % 400 < 1"
    for source in [
        f"items JOIN ({rare} GROUP BY 1 OFFSET 0) a USING (tenant)",
        f"items JOIN (WITH r AS MATERIALIZED ({rare}) TABLE r OFFSET 0) a USING (tenant)",
        f"items JOIN ({rare} AND EXISTS (TABLE albums LIMIT 1) OFFSET 0) a USING (tenant)",
        f"items JOIN ({rare} AND (SELECT true) OFFSET 0) a USING (tenant)",
        f"items WHERE tenant IN ({rare}) OR id < (SELECT min(number) FROM albums)",
        "(TABLE items UNION ALL TABLE items) u WHERE id % 1000 < 1",
    ]:
        query = (
            f"SELECT id FROM {source} ORDER BY {MIH_BIGINT.distance(codes.query())}, id LIMIT 30"
        )
        assert by_switching(db, query) == by_seqscan(db, query), source


def test_each_row_that_a_join_makes_comes_once(db, codes, albums):
    db.execute("""CREATE TABLE tags AS SELECT tenant, tag FROM albums, generate_series(1, 3) tag;
                  CREATE INDEX ON tags (tenant); ANALYZE tags;
                  SET plan_cache_mode = force_generic_plan; SET random_page_cost = 1""")
    distance = MIH_BIGINT.distance(codes.query())
    for number, source in enumerate(
        [
            "items JOIN tags USING (tenant) WHERE id % 10 < 1",
            "items LEFT JOIN tags ON tags.tenant = id WHERE id % 10 < 1",
            """(SELECT *, 0 AS tag FROM items) i WHERE id % 10 < 1
               AND NOT EXISTS (SELECT FROM tags WHERE tenant = i.id)""",
        ]
    ):
        query = f"SELECT id, tag, {distance} FROM {source} ORDER BY 3"
        db.execute(f"PREPARE page{number} (int, int) AS {query} LIMIT $1 OFFSET $2")
        whole = by_switching(db, f"EXECUTE page{number} (NULL, 0)")
        assert sorted(whole, key=repr) == sorted(by_seqscan(db, query), key=repr)
        for start in (0, 50, 500, 1001):
            page = db.execute(f"EXECUTE page{number} (100, {start})").fetchall()
            assert page == whole[start : start + 100]


def test_further_sort_keys_hold_across_the_switch(db, codes):
    distance = MIH_BIGINT.distance(codes.query())
    query = f"SELECT id FROM items WHERE {ONE_IN.format(50)} ORDER BY {distance}, id DESC LIMIT 90"
    assert by_switching(db, query) == by_seqscan(db, query)


def test_partitions_share_one_budget(db, codes, parts):
    for where in (ONE_IN.format(100), f"{ONE_IN.format(100)} AND id > (SELECT 6000)"):
        query = codes.nearest(0, "LIMIT 60", f"WHERE {where}").replace("items", "parts")
        with settings(db, random_page_cost=1, cpu_tuple_cost=0.1):
            assert_same_ranking(db, query, run=by_switching)
            assert switches(db, query)[0]["Index Rows Before Switch"] < ROWS / 10
            plan_nodes(db, query, options=", ANALYZE, VERBOSE")


def test_partitions_give_each_row_once_however_they_are_named_or_pruned(db, parts):
    db.execute("SET random_page_cost = 1; SET cpu_tuple_cost = 0.1")
    db.execute("SET plan_cache_mode = force_generic_plan")
    query = f"SELECT tableoid, id FROM parts WHERE {ONE_IN.format(20)} ORDER BY key <~> 77, id"
    db.execute(f"PREPARE named (int) AS {query} LIMIT $1")
    assert by_switching(db, "EXECUTE named (5000)") == by_seqscan(db, query)

    # One bound prunes as the query starts and one as it runs. The larger limit needs new nodes.
    db.execute(
        "CREATE FUNCTION low() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN 5000; END'"
    )
    batch = f"""SELECT n, hit.* FROM (VALUES (100, 20000), (600, 20000), (700, 15000)) q (n, high),
                LATERAL (SELECT id FROM parts WHERE {ONE_IN.format(20)} AND id >= low()
                         AND id < high ORDER BY key <~> 77, id LIMIT n) hit"""
    assert_same_rows(db, batch, run=by_switching)


def test_plain_plan_reads_no_rows_that_a_cte_made_for_an_earlier_outer_row(db, codes):
    db.execute("SET random_page_cost = 1")
    tenants = "WITH c AS MATERIALIZED (SELECT generate_series(0, most) AS tenant)"
    for source in (
        f"{tenants} SELECT id FROM items JOIN c",
        f"SELECT id FROM items JOIN ({tenants} TABLE c OFFSET 0) c",
    ):
        batch = f"""SELECT most, hit.* FROM (VALUES (999, 1), (-1, 19999)) q (most, step), LATERAL (
                        {source} ON items.tenant + 0 <= c.tenant WHERE (id + 1) % step < 1
                        ORDER BY key <~> 77, id LIMIT 3) hit"""
        assert len(assert_same_rows(db, batch, run=by_switching)) == 3


def test_each_outer_row_has_its_own_budget(db, codes, albums):
    for source in ("items", "items JOIN albums USING (tenant)"):
        batch = f"""SELECT q.id, hit.* FROM (SELECT * FROM items WHERE id < 8 OFFSET 0) q, LATERAL (
                        SELECT id FROM {source} WHERE id % (1 + q.id % 2 * 2999) < 1
                        ORDER BY key <~> q.key, id LIMIT 5 + q.id * 0) hit"""
        with settings(db, random_page_cost=1):
            assert len(assert_same_rows(db, batch, run=by_switching)) == 40
            assert switches(db, batch)[0]["Switches"] == 4


def test_a_worker_can_switch(db, codes):
    db.execute("SET debug_parallel_query = on")
    query = codes.nearest(where=f"WHERE {ONE_IN.format(3000)}")
    assert plan_nodes(db, query)[0]["Node Type"] == "Gather"
    assert_same_ranking(db, query, run=by_switching)


def test_row_security_holds_in_both_plans(db, codes):
    db.execute("""ALTER TABLE items ENABLE ROW LEVEL SECURITY; GRANT SELECT ON items TO pg_monitor;
                  CREATE POLICY own ON items USING (id % 3000 < 1);
                  CREATE FUNCTION peek(id int) RETURNS bool STABLE LANGUAGE plpgsql COST 0.01
                  AS 'BEGIN ASSERT id % 3000 = 0; RETURN true; END'; SET ROLE pg_monitor""")
    query = codes.nearest(where="WHERE peek(id)")
    assert len(assert_same_ranking(db, query, run=by_switching)) == 7


@pytest.mark.parametrize("order", ["", ", id"])
def test_a_volatile_filter_sees_each_row_once(db, codes, order):
    use_workers(db)
    db.execute("""CREATE TABLE seen (id int, passes bool);
                  CREATE FUNCTION toss(id int) RETURNS bool LANGUAGE sql COST 1
                  AS 'INSERT INTO seen VALUES (id, random() < 0.02) RETURNING passes'""")
    query = codes.nearest(0, f"{order} LIMIT 1000", "WHERE toss(id)")
    by_switching(db, query)
    db.execute("TRUNCATE seen")
    found = column(db, query)
    assert sorted(column(db, "SELECT id FROM seen")) == list(range(ROWS))
    assert sorted(found) == sorted(column(db, "SELECT id FROM seen WHERE passes"))


def test_a_filter_without_statistics_is_hoped_to_pass_many_rows(db):
    vectors = clustered_vectors(np.random.default_rng(3), ROWS, 48)
    items = Embeddings(db, vectors).load().create_index()
    many = items.nearest(vectors[0], "LIMIT 60", "WHERE id % 2 = 0 AND tenant % 2 = 0")
    assert len(by_index(db, many)) == 60 and last_scan(db).returned < 200
    assert not sieve_scans(db, items.nearest(vectors[0], "LIMIT 60", "WHERE tenant = 2"))


@for_subjects(ONE_FOR_EACH_FORMAT)
def test_probes_for_a_key_that_many_rows_share_need_no_search_each(db, subject):
    items = Items(db, subject, rows=10_000).load()
    db.execute("UPDATE items SET key = (SELECT key FROM items WHERE id = 0) WHERE id % 5 < 2")
    items.create_index()
    db.execute(f"""CREATE TABLE probes AS SELECT n, {items.query(0)} AS q
                   FROM generate_series(1, 200) n; ANALYZE probes""")
    near = subject.near("q")

    def work_for(query):
        assert_same_rows(db, query, run=by_forced_index)
        work = last_scan(db)
        return work.candidates + work.scanned + work.returned

    db.execute("SET enable_bitmapscan = off")
    exists = f"SELECT n FROM probes WHERE EXISTS (SELECT FROM items WHERE {near} AND id <> -n)"
    one_search = work_for(f"SELECT id FROM items WHERE {subject.near(items.query(0))}")
    assert work_for(exists) < one_search + 3 * 200

    # Rows that were offered first must not come again, nor any that fails the condition.
    db.execute(f"UPDATE probes SET q = {items.query(3)} WHERE n % 4 = 0")
    work_for(f"""SELECT n, found.* FROM probes, LATERAL (
                     SELECT count(*), sum(id) * (1 - n % 2)
                     FROM (SELECT id FROM items WHERE {near}
                           LIMIT CASE WHEN n % 2 = 1 THEN 1 END) hits) found WHERE n < 9""")


def test_locking_goes_on_across_the_switch(db, connect, codes):
    order = f"ORDER BY {MIH_BIGINT.distance(codes.query())}, id"
    query = f"SELECT id FROM items WHERE {ONE_IN.format(50)} {order}"
    ids = [row[0] for row in by_seqscan(db, query)]
    writer, locked = connect(), []
    with writer.transaction():
        writer.execute("SELECT FROM items WHERE id = ANY(%s) FOR UPDATE", [ids[:350]])
        skipping = by_switching(db, f"{query} LIMIT 5 FOR UPDATE SKIP LOCKED")
        assert [row[0] for row in skipping] == ids[350:355]
    with writer.transaction():
        writer.execute("UPDATE items SET id = 1 WHERE id = %s", [ids[70]])
        writer.execute("UPDATE items SET id = -50 WHERE id = %s", [ids[71]])
        thread = threading.Thread(
            target=lambda: locked.extend(column(db, f"{query} LIMIT 80 FOR UPDATE"))
        )
        thread.start()
        wait_until(lambda: value(writer, "SELECT count(*) FROM pg_locks WHERE NOT granted"))
    thread.join()
    assert locked == [*ids[:70], -50, *ids[72:81]]
    assert last_scan(db).returned < 50 * 60
