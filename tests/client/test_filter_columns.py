"""The client names filter columns, finds them in the catalog, and writes SQL that they serve."""

import datetime as dt
import operator
import re
import uuid

import numpy as np
import pytest

import pgsieve
from pgsieve import Codes, Each, Hypersphere, InputError, Spheres, Vectors
from tests.support.queries import column, value

ROWS = 600
FIRST_DAY = dt.datetime(2026, 1, 1, tzinfo=dt.UTC)
TYPES = {
    "tenant": int,
    "name": str,
    "owner": uuid.UUID,
    "shown": bool,
    "day": dt.date,
    "seen": dt.datetime,
    "tags": list[str],
}
VALUES = {
    "tenant": [n % 5 if n % 11 else None for n in range(ROWS)],
    "name": [f"n{n % 7}" for n in range(ROWS)],
    "owner": [uuid.UUID(int=n % 3) for n in range(ROWS)],
    "shown": [n % 4 == 0 for n in range(ROWS)],
    "day": [FIRST_DAY.date() + dt.timedelta(n) for n in range(ROWS)],
    "seen": [FIRST_DAY + dt.timedelta(hours=n) for n in range(ROWS)],
    "tags": [[f"a{n % 3}", f"b{n % 10}"] for n in range(ROWS)],
}
MEANINGS = {
    "=": operator.eq,
    "<": operator.lt,
    ">=": operator.ge,
    "in": lambda held, given: held in given,
    "&&": lambda held, given: bool({*held} & {*given}),
    "@>": lambda held, given: {*held} >= {*given},
}
CONDITIONS = [
    ("tenant", "=", 3),
    ("tenant", "=", None),
    ("tenant", "in", [1, 4]),
    ("name", ">=", "n5"),
    ("name", "in", ["n0", "none"]),
    ("owner", "=", uuid.UUID(int=1)),
    ("shown", "=", True),
    ("shown", "=", False),
    ("day", "<", dt.date(2026, 2, 1)),
    ("seen", ">=", FIRST_DAY + dt.timedelta(20)),
    ("tags", "&&", ["b1", "b2"]),
    ("tags", "@>", ["a1", "b2"]),
]

POINTS = np.random.default_rng(5).standard_normal((ROWS, 64))
KINDS = {
    "mih": (Codes(64), POINTS > 0, POINTS > 0),
    "rbv": (Spheres(64), Hypersphere(POINTS, 1), POINTS),
    "scann": (Vectors(64, "l2"), POINTS, POINTS),
}


def passing(name, symbol, given):
    return [row for row, held in enumerate(VALUES[name]) if MEANINGS[symbol](held, given)]


def assert_index_tests(client, hits, name):
    plan = client.explain(hits.statement, analyze=True)
    assert re.search(rf"Index Cond: .*\b{name}\b", plan) and "Rows Removed" not in plan, plan


def definitions(db):
    indexes = "SELECT indexdef FROM pg_indexes WHERE tablename = 't' AND indexname <> 't_pkey'"
    return sorted(text.partition(" USING ")[2] for text in column(db, indexes))


@pytest.mark.parametrize("method", KINDS)
def test_the_index_tests_the_clients_conditions(db, method):
    kind, stored, queries = KINDS[method]
    client = pgsieve.connect(db)
    client.create_table("t", kind, columns=TYPES, filter_columns=TYPES).add(
        range(ROWS), stored, **VALUES
    )
    db.execute("SET enable_seqscan = off")
    table = client.table("t")  # which learns its column and its metric from that index
    for condition in CONDITIONS:
        hits = table.nearest(queries[0], ROWS, where=[condition])
        assert sorted(hits.ids) == passing(*condition) != [], condition
        assert_index_tests(client, hits, condition[0])

    hits = table.nearest(queries[:2], ROWS, where={"tenant": Each([1, 2])})
    assert [sorted(one.ids) for one in hits.by_query()] == [
        passing("tenant", "=", tenant) for tenant in (1, 2)
    ]
    assert_index_tests(client, hits, "tenant")


def test_the_index_tests_columns_of_the_users_own_types(db):
    db.execute("""CREATE TYPE mood AS ENUM ('calm', 'cross'); CREATE DOMAIN count AS int;
        CREATE TABLE t (id int PRIMARY KEY, code bit(8), small smallint, n count, word varchar(3),
                        "a Mood" mood, day date);
        INSERT INTO t VALUES (1, x'00', 1, 1, 'a', 'calm', '2026-01-01'),
                             (2, x'00', 2, 2, 'b', 'cross', '2026-01-02');
        SET enable_seqscan = off""")
    client = pgsieve.connect(db)
    table = client.table("t")
    table.create_index(filter_columns=["small", "n", "word", "a Mood", "day"])
    for condition in [
        ("small", "in", [2, 2**40]),
        ("n", ">", 1),
        ("word", "=", "b"),
        ("a Mood", ">", "calm"),
        ("day", ">", dt.datetime(2026, 1, 1, 12)),
    ]:
        hits = table.nearest("00", where=[condition])
        assert hits.ids.tolist() == [2]
        assert_index_tests(client, hits, condition[0])


def test_an_index_is_built_only_if_none_has_the_filter_columns(db):
    client, options = pgsieve.connect(db), {"columns": {"a": int, "b": str}, "exist_ok": True}
    table = client.create_table("t", Vectors(2, "l2"), filter_columns="a", **options)
    client.create_table("t", Vectors(2, "l2"), filter_columns=["a", "a"], **options)
    client.create_table("t", Vectors(2, "l2"), **options)
    first = table.create_index()
    assert definitions(db) == ["scann (embedding vector_l2_ops, a)"]

    second = table.create_index(filter_columns=["b", "a"], concurrently=True)
    assert table.create_index(filter_columns=["a", "b"]) == second != first
    assert table.create_index(filter_columns=["a"], recall=0.9) == first
    assert definitions(db) == [
        f"scann (embedding vector_l2_ops, {columns}) WITH (recall='0.9')"
        for columns in ("a", "b, a")
    ]


def test_other_indexes_of_several_columns_settle_nothing(db):
    db.execute("""CREATE TABLE t (a int, id int, meta jsonb, v vector(2), w vector(2),
                                  PRIMARY KEY (a, id));
                  CREATE INDEX ON t USING scann (w vector_ip_ops, (meta ->> 'lang'), a)""")
    table = pgsieve.connect(db).table("t")
    assert repr(table).endswith("(id, w)>")
    assert "<#>" in str(table.nearest([1, 2]).statement)
    table.create_index(filter_columns=["a"])
    assert len(definitions(db)) == 1


def test_an_index_on_varbit_with_its_default_class_is_not_built_again(db):
    db.execute("CREATE TABLE t (id int, code varbit); CREATE INDEX ON t USING mih (code, id)")
    pgsieve.connect(db).table("t", bits=8).create_index(filter_columns=["id"])
    assert len(definitions(db)) == 1


def test_a_bad_filter_column_is_refused_and_leaves_no_table(db):
    client = pgsieve.connect(db)
    for options, cause in [
        ({"filter_columns": ["a); DROP TABLE t; --"]}, "has no column"),
        ({"filter_columns": ["code"]}, "is searched"),
        ({"filter_columns": ["id"], "index": False}, "create_index"),
    ]:
        with pytest.raises(InputError, match=cause):
            client.create_table("t", Codes(64), **options)
    assert value(db, "SELECT to_regclass('t')") is None
