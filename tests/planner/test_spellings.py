"""Other ways to write a bound or an order, on codes and on hyperspheres."""

import psycopg
import pytest

from tests.support.queries import (
    assert_same_ranking,
    assert_same_rows,
    by_forced_index,
    by_index,
    by_seqscan,
    last_scan,
    settings,
    sieve_scans,
)
from tests.support.subjects import MIH_BIGINT, MIH_BIT, MIH_JACCARD, RBV, Items, for_subjects

ROWS = 6000


@pytest.fixture
def items(db, subject):
    return Items(db, subject, rows=ROWS).load().create_index()


def spellings_of_hamming(subject, query):
    yield from (f"(key <~> {query})::int", f"({query} <~> key)::bigint")
    if subject is MIH_BIT:
        yield from (f"bit_count(key # {query})", f"bit_count({query} # key)::int")
    else:
        yield f"bit_count((key # {query})::bit(64))"
        yield f"bit_count(key::bit(64) # ({query})::bit(64))"
        yield f"bit_count((SELECT ({query})::bit(64)) # key::bit(64))"


@for_subjects([MIH_BIT, MIH_BIGINT])
def test_hamming_distance_as_a_whole_number_costs_what_the_operator_does(db, subject, items):
    expected = by_index(db, f"SELECT id FROM items WHERE key <~> {items.query(3)} <= 8 ORDER BY id")
    plain = last_scan(db)
    for center in (items.query(3), f"(SELECT {items.query(3)})"):
        for d in spellings_of_hamming(subject, center):
            for bound in (f"{d} <= 8", f"{d} < 9::bigint", f"1 - {d}::float8 / 64 >= 0.875"):
                assert by_index(db, f"SELECT id FROM items WHERE {bound} ORDER BY id") == expected
                assert last_scan(db).candidates == plain.candidates, bound
            assert_same_ranking(db, f"SELECT id, {d} FROM items ORDER BY 2 LIMIT 10")


@for_subjects([MIH_BIGINT])
def test_bit_count_on_bigint_is_indexed_under_row_security(db, items):
    db.execute("""CREATE ROLE counts_bits; GRANT SELECT ON items TO counts_bits;
                  ALTER TABLE items ENABLE ROW LEVEL SECURITY;
                  CREATE POLICY half ON items USING (tenant < 500); SET ROLE counts_bits""")
    query = f"SELECT id FROM items WHERE bit_count((key # {items.query(3)})::bit(64)) <= 8"
    assert (3,) in assert_same_rows(db, query)


@for_subjects([MIH_BIGINT])
def test_bit_count_of_another_width_is_not_taken_for_the_distance(db, items):
    db.execute("SET enable_seqscan = off")
    for bits in ("(key # 5)::bit(32)", "key::bit(32) # 5::bit(32)", "(key & 5)::bit(64)"):
        assert not sieve_scans(db, f"SELECT id FROM items WHERE bit_count({bits}) <= 8")
    for center in ("B'101'", "(SELECT B'101')"):
        with pytest.raises(psycopg.Error, match="cannot XOR bit strings of different sizes"):
            db.execute(f"SELECT id FROM items WHERE bit_count(key::bit(64) # {center}) <= 0")


@for_subjects([MIH_JACCARD])
def test_cast_that_rounds_keeps_every_row(db, items):
    d = f"(key <%> {items.query(3)})"
    for bound in (f"{d}::int <= 0", f"({d} * 10)::int < 7", f"(10 - {d} * 10)::int >= 4"):
        assert assert_same_rows(db, f"SELECT id FROM items WHERE {bound}", run=by_forced_index)
    with settings(db, enable_seqscan="off"):
        assert not sieve_scans(db, f"SELECT FROM items WHERE bit_count(key # {items.query()}) < 9")


@for_subjects([MIH_BIT, MIH_JACCARD, RBV])
def test_similarity_and_rank_are_exact_for_exact_methods(db, subject, items):
    db.execute("UPDATE items SET key = NULL WHERE id = 7")
    d = f"({subject.distance(items.query(3))})"
    for query in (
        f"SELECT id, 1 - {d} FROM items ORDER BY 2 DESC LIMIT 10",
        f"SELECT id, rank() OVER (ORDER BY {d}) FROM items ORDER BY 2 LIMIT 10",
    ):
        assert_same_ranking(db, query, run=by_forced_index)
        by_forced_index(db, query)
        assert last_scan(db).returned <= 11


@for_subjects([RBV])
def test_bound_on_the_distance_to_a_center_is_indexed(db, items):
    db.execute("INSERT INTO items SELECT -id, tenant, key FROM items WHERE id IN (3, 4)")
    point, other = items.query(3), items.query(4)
    d = f"(key <-> {point})"
    ((edge,),) = by_seqscan(db, f"SELECT {d} FROM items ORDER BY 1 LIMIT 1 OFFSET 40")
    assert len(by_index(db, f"SELECT id FROM items WHERE {d} <= {edge}")) == 41
    assert last_scan(db).candidates < ROWS / 10
    for where in [
        *(f"{d} < (SELECT '{radius}'::float8)" for radius in (edge, -1, 0, 1e300, "-inf", "NaN")),
        f"{point} <-> key <= {edge} OR key <-> {other} < 1",
        f"{d} <= {edge} AND key @> {point}",
        f"key <->@ ROW({other}, {edge}::float8)",
    ]:
        assert_same_rows(db, f"SELECT id FROM items WHERE {where}", run=by_forced_index)
        query = f"SELECT id, {d} FROM items WHERE {where} ORDER BY 2 LIMIT 100"
        assert_same_ranking(db, query, run=by_forced_index)
    assert_same_rows(
        db,
        "SELECT a.id, b.id FROM items a JOIN items b ON b.key <-> center(a.key) < 1 AND a.id < 9",
    )
    with pytest.raises(psycopg.Error, match="must be of type vector, not integer"):
        by_forced_index(db, "SELECT id FROM items WHERE key <->@ ROW(1, 1::float8)")
