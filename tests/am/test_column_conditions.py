"""Which conditions and types a filter column serves. That is the same for every method."""

import psycopg
import pytest

from tests.support.columns import Catalog, rows_removed
from tests.support.queries import (
    assert_same_ranking,
    assert_same_rows,
    by_forced_index,
    by_seqscan,
    column,
    index_state,
    last_scan,
    sieve_scans,
    value,
    verify,
)
from tests.support.subjects import MIH_BIGINT, RBV, SCANN_L2, for_subjects

TYPES = """
    CREATE TYPE mood AS ENUM ('sad', 'happy');
    ALTER TYPE mood ADD VALUE 'calm' BEFORE 'happy';
    CREATE DOMAIN small AS smallint;
    CREATE COLLATION any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"""

WORD = "(ARRAY['a', 'A', 'b', 'B', 'é', 'z', ''])[1 + h(id, {}) % 7]"
LONG = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 1000) n)"
EVERY_TYPE = {
    "small": ("small", "h(id, 1) % 9 - 4"),
    "big": ("bigint", "h(id, 2) % 9 * 1000000000::bigint"),
    "word": ('varchar(9) COLLATE "und-x-icu"', WORD.format(3)),
    "folded": ("text COLLATE any_case", WORD.format(4)),
    "essay": ("text", f"CASE WHEN id % 200 = 1 THEN {LONG} || id % 3 ELSE 'short' END"),
    "owner": ("uuid", "md5((h(id, 5) % 9)::text)::uuid"),
    "flag": ("boolean", "h(id, 6) % 3 = 0"),
    "day": ("date", "date '2024-01-01' + h(id, 7) % 30"),
    "mood": ("mood", "(enum_range(NULL::mood))[1 + h(id, 8) % 3]"),
    "price": ("numeric", "round(h(id, 9) % 9, id % 3)"),
    "score": ("real", "('{-0, 0, 1.5, NaN, -Infinity}'::real[])[1 + h(id, 10) % 5]"),
    "digest": ("bytea", "int4send(h(id, 11) % 9)"),
    "groups": ("int[]", "(ARRAY[h(id, 12) % 5, h(id, 13) % 5, NULL])[1:h(id, 14) % 4]"),
    "moods": ("mood[]", "(enum_range(NULL::mood))[1 + id % 3:]"),
    "meta": ("jsonb", f"jsonb_build_object('lang', {WORD.format(15)})"),
}
SERVED = [
    "small = 3",
    "small < 100000",
    "-2 >= small",
    "small IN (1, 2, 2, NULL)",
    "small = ANY ('{{1, 70000}, {-4, 3}}'::bigint[])",
    "big = 2000000000",
    "big > 7::smallint AND big <= 5000000000 AND big <> 3000000000",
    "word = 'a'",
    "word > 'a' AND word < 'z'",
    "word = 'é' COLLATE \"C\"",
    "word = ANY ('{B, \"\"}'::varchar[])",
    "folded = 'A'",
    "folded IN ('a', 'A', 'É')",
    "folded < 'B'",
    f"essay = {LONG} || 1",
    "essay < 'short'",
    "owner = md5('3')::uuid",
    "flag",
    "NOT flag",
    "flag IS FALSE",
    "flag IS NULL",
    "day BETWEEN '2024-01-05' AND timestamp '2024-01-09 12:00'",
    "day < timestamptz '2024-01-03 00:00Z'",
    "mood = 'calm'",
    "mood < 'happy'",
    "price = 3.000",
    "score = 0",
    "score > 1.0::float8",
    "digest = int4send(4)",
    "groups && '{1, 2, NULL}'",
    "'{3, 3, 4}' <@ groups",
    "groups @> '{}'",
    "2::bigint = ANY (groups)",
    "groups IS NOT NULL",
    "moods @> '{calm}'",
    "meta ->> 'lang' = 'b'",
]
SERVED_AND_EMPTY = [
    "groups @> '{1, NULL}'",
    "groups && '{}'",
    "small = (SELECT NULL::int)",
    "small = ANY ((SELECT NULL::int[])::int[])",
    "small > 2 AND small < 2",
]
NOT_SERVED = [
    "word < 'a' COLLATE \"C\"",
    "word = 'a' COLLATE any_case",
    "folded = 'a' COLLATE \"C\"",
    "small = id % 3",
    "small = 2.0",
    "small <> ALL ('{1, 2}')",
    "small < ANY ('{1, 2}')",
    "groups <@ '{1, 2}'",
    "groups = '{1, 2}'",
    "flag IS NOT TRUE",
    "(small = 1 OR flag)",
]


def test_every_type_and_operator_agrees_with_a_sequential_scan(db):
    db.execute(TYPES)
    items = Catalog(db, MIH_BIGINT, 700, EVERY_TYPE).load(stop=600)
    items.create_index(", ".join(EVERY_TYPE).replace("meta", "(meta ->> 'lang')")).load(600)
    assert index_state(db, "items_idx").tail_rows == 100

    def check():
        for condition in SERVED:
            assert items.check_nearest(condition, limit=1000), condition
        for condition in SERVED_AND_EMPTY:
            assert items.check_nearest(condition) == []
        verify(db, "items_idx")

    check()
    db.execute("SELECT pgsieve_compact('items_idx')")
    check()
    db.execute("SET enable_seqscan = off")
    for condition in NOT_SERVED:
        query = items.nearest(condition, limit=1000)
        assert "~@" not in sieve_scans(db, query)[0].get("Index Cond", ""), condition
        assert assert_same_ranking(db, query), condition


@pytest.fixture
def items(db):
    return Catalog(db, MIH_BIGINT, 5000).load().create_index()


def test_parameters_and_joins_reach_the_index(db, items):
    db.execute("SET plan_cache_mode = force_generic_plan")
    query = items.nearest("tenant = $1 AND tags && $2")
    db.execute(f"PREPARE search (int, text[]) AS {query}")
    for tenant in ["0", "5", "NULL"]:
        execute = f"EXECUTE search({tenant}, '{{t1}}')"
        expected = by_seqscan(db, items.nearest(f"tenant = {tenant} AND tags && '{{t1}}'"))
        assert [row[1] for row in db.execute(execute)] == [row[1] for row in expected]
        assert sieve_scans(db, execute)
        assert rows_removed(db, execute) == 0

    db.execute("CREATE TABLE probes AS SELECT * FROM items WHERE id < 40; ANALYZE probes")
    lateral = """SELECT probes.id, distance FROM probes, LATERAL (
        SELECT key <~> probes.key AS distance FROM items WHERE tenant = probes.tenant
        ORDER BY 1 LIMIT 3) nearest"""
    join = """SELECT probes.id, items.id FROM probes {} JOIN items
        ON items.tenant = probes.tenant AND items.key <~> probes.key <= 10"""
    for query in [lateral, join.format(""), join.format("LEFT")]:
        rows = assert_same_rows(db, query, run=by_forced_index)
        assert "~@" in sieve_scans(db, query)[0]["Index Cond"]
        db.execute(query)
        assert 0 < last_scan(db).returned <= len(rows)


def test_row_security_filters_in_the_index_and_leaks_nothing(db, items):
    role = f"reader_{db.info.dbname}"
    db.execute(f"""
        CREATE ROLE {role}; GRANT SELECT ON items TO {role};
        ALTER TABLE items ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON items USING (tenant = current_setting('app.tenant')::int);
        CREATE FUNCTION spy(tenant bigint) RETURNS boolean LANGUAGE plpgsql COST 0.001
            AS $$ BEGIN ASSERT tenant = 5, 'leaked'; RETURN true; END $$""")
    expected = by_seqscan(db, items.nearest("tenant = 5"))
    db.execute(f"SET ROLE {role}; SET app.tenant = 5")
    assert assert_same_ranking(db, items.nearest("spy(tenant)")) and len(expected) == 10
    assert rows_removed(db, items.nearest("spy(tenant)")) == 0
    assert items.check_nearest("tenant = 0") == []

    # && is not leakproof, so it must wait for the policy.
    (scan,) = sieve_scans(db, items.nearest("tags && '{t1}' AND flag"))
    assert "tags" not in scan["Index Cond"] and "flag" in scan["Index Cond"]


def test_a_failing_argument_raises_only_if_a_row_gets_to_it(db, items):
    db.execute("SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off")
    for number, search in enumerate([items.nearest, items.within]):
        db.execute(f"PREPARE q{number} (int, int) AS {search('id > $1 AND tenant = 7 / $2')}")
        assert db.execute(f"EXECUTE q{number}(5000, 0)").fetchall() == []
        with pytest.raises(psycopg.errors.DivisionByZero):
            db.execute(f"EXECUTE q{number}(0, 0)")


def test_a_query_without_a_distance_never_uses_the_index(db, items):
    # A bigint filter column has the key's operator class, but cannot give its order.
    misleading = "SELECT id, tenant <~> 5 FROM items ORDER BY 2 LIMIT 3"
    assert not sieve_scans(db, misleading)
    db.execute("SET enable_seqscan = off")
    assert [row[1] for row in db.execute(misleading)] == [0, 0, 0]
    assert not sieve_scans(db, "SELECT * FROM items WHERE tenant = 5 AND tags && '{t1}'")
    assert not sieve_scans(db, "SELECT * FROM items WHERE key = 5 OR key IS NULL")
    by_hand = "SELECT count(*) FROM items WHERE tenant ~@ ROW('=', 5) AND key ~@ ROW(1, 2, 3)"
    assert value(db, by_hand) == 5000


@for_subjects([MIH_BIGINT, RBV, SCANN_L2])
def test_a_filtered_search_prefers_the_index_to_a_b_tree(db, subject):
    items = Catalog(db, subject, 5000).load().create_index()
    db.execute("CREATE INDEX ON items (tenant); CREATE INDEX ON items (created)")
    for condition in ["tenant = 0", "tenant = 5", "created > '2021-10-01' AND tags && '{t1}'"]:
        assert sieve_scans(db, items.nearest(condition)), condition


@pytest.mark.parametrize(
    ("zone", "column_type", "step", "skipped"),
    [
        ("Europe/Berlin", "timestamp", "1 min", "2024-03-31 02:30"),
        ("Pacific/Apia", "date", "1 day", "2011-12-30"),
    ],
)
def test_times_that_a_zone_skips_compare_as_in_a_sequential_scan(
    db, zone, column_type, step, skipped
):
    db.execute(f"""
        SET timezone = '{zone}';
        CREATE TABLE t AS SELECT n::bigint AS code,
            (timestamp '{skipped}' + n * interval '{step}')::{column_type} AS at
        FROM generate_series(-200, 200) n;
        CREATE INDEX ON t USING mih (code, at)""")
    for operator in ("<", "<=", "=", ">=", ">"):
        query = (
            f"SELECT code FROM t WHERE code <~> 0 <= 64 AND at {operator} timestamptz '{skipped}'"
        )
        assert assert_same_rows(db, query, run=by_forced_index)


def test_varbit_keeps_its_default_operator_class(db):
    db.execute("""
        CREATE TABLE t AS SELECT n AS id, n::bit(16)::varbit AS code FROM generate_series(1, 99) n;
        CREATE INDEX t_idx ON t USING mih (code, id)""")
    query = "SELECT id FROM t WHERE code <~> 1::bit(16) <= 1 AND id < 9"
    assert assert_same_rows(db, query, run=by_forced_index) == [(1,), (3,), (5,)]
    assert column(db, "SELECT pgsieve_recall('t_idx')") == [1]


def test_a_column_in_the_wrong_place_or_of_the_wrong_type_is_refused(db):
    db.execute("CREATE TABLE t (v vector(3), code bit(8), n int, meta jsonb, spots point[])")
    for columns, message in [
        ("scann (v vector_l2_ops, meta)", "type jsonb cannot be a filter column"),
        ("mih (code, spots)", r"type point\[\] cannot be a filter column"),
        ("mih (code, v)", "type public.vector cannot be a filter column"),
        ("scann (v vector_l2_ops, v vector_ip_ops)", '"v1" .* has an operator class for searching'),
        ("mih (code, n, code)", "has an operator class for searching"),
        ("scann (n, v vector_l2_ops)", "first column .* needs an operator class for searching"),
        ("mih (code filter_ops)", "first column .* needs an operator class for searching"),
    ]:
        with pytest.raises(psycopg.DatabaseError, match=message):
            db.execute(f"CREATE INDEX ON t USING {columns}")
