"""The queries that users write, drawn at random and compared with a sequential scan.

They run on the tables of workload.py. A batch is one round trip and shares one snapshot.
"""

from itertools import pairwise

# What {filter} tests. An index may hold them as filter columns.
FILTER_COLUMNS = ["tenant", "source", "((source % 11)::text)", "(nullif(id % 3, 2) = 1)"]
FILTER_COLUMNS += ["(ARRAY[source % 5, 5 + source % 60])", "(date '2020-01-01' + source)"]
FILTERS = [
    "tenant = {0}",
    "tenant IN ({0}, {1}, NULL)",
    "tenant > {0}::bigint",
    "tenant <> (SELECT {0})",
    "source < {0} * {1}",
    "source BETWEEN {0} * 100 AND {1} * 200",
    "source IS NOT NULL",
    "(source % 11)::text = '{0}'",
    "(source % 11)::text >= '{0}'",
    "(nullif(id % 3, 2) = 1)",
    "(nullif(id % 3, 2) = 1) IS NULL",
    "ARRAY[source % 5, 5 + source % 60] && ARRAY[{0}, {1}]",
    "ARRAY[source % 5, 5 + source % 60] @> ARRAY[{0} % 5, {1}]",
    "{0} = ANY (ARRAY[source % 5, 5 + source % 60])",
    "date '2020-01-01' + source > timestamp '2020-01-01 12:00' + interval '{0} months'",
]

# A bound on the distance that orders an approximate search may cut its answer short.
THRESHOLDS = [
    "SELECT id, {d} FROM items WHERE {near} ORDER BY 2 LIMIT {k}",
    "SELECT id, {d} FROM items WHERE {d} <= {radius} ORDER BY 2 LIMIT {k}",
    "SELECT id, {d} FROM items WHERE 1 - ({d}) > 1 - {radius} AND {filter} ORDER BY 2 LIMIT {k}",
    "SELECT id, 1 - ({d}) FROM items WHERE {d} < {radius} ORDER BY 2 DESC LIMIT {k} OFFSET {skip}",
]

# Each selects an id and then what it sorts by. Rows that tie may come in any order. Any further
# column is volatile: every query starts from one seed, so it shows when and how often that ran.
RANKINGS = [
    "SELECT id, {d} FROM items ORDER BY {d} LIMIT {k}",
    "SELECT id, {d} FROM items ORDER BY 2 LIMIT {k} OFFSET {skip}",
    "SELECT id, {d} FROM items WHERE tenant = {tenant} ORDER BY 2 LIMIT {k}",
    "SELECT id, {d} FROM items WHERE id % 3 > 0 ORDER BY 2 LIMIT (SELECT {k})",
    "SELECT id, {d} FROM items WHERE {near} ORDER BY 2",
    "SELECT id, {d} FROM items WHERE {other_near} ORDER BY 2 LIMIT {k}",
    "SELECT id, {d} FROM items WHERE {d} > {radius} ORDER BY 2 LIMIT {k}",
    "SELECT id, {d} FROM items JOIN probes ON n = tenant WHERE n < 30 ORDER BY 2 LIMIT {k}",
    "SELECT id, {d} FROM items WHERE {recent} ORDER BY 2 LIMIT {k}",
    "SELECT id, {d} FROM items WHERE {recent} AND (SELECT {k} > 1) ORDER BY 2 LIMIT {k}",
    "SELECT id, {swapped} FROM items ORDER BY 2 LIMIT {k}",
    "WITH top AS MATERIALIZED (SELECT id, {d} FROM items ORDER BY 2 LIMIT {k}) TABLE top",
    "SELECT id, {d}, random() FROM items ORDER BY 2 LIMIT {k}",
    "SELECT id, {d}, random() FROM items WHERE {recent} ORDER BY 2 LIMIT {k} OFFSET {skip}",
    "SELECT id, {raising_d} FROM items WHERE {never} ORDER BY 2 LIMIT {k}",
    *THRESHOLDS,
    "SELECT id, {d} FROM items WHERE {filter} ORDER BY 2 LIMIT {k}",
    "SELECT id, {d} FROM items WHERE {filter} AND {other_filter} ORDER BY 2 LIMIT {k}",
    "SELECT id, {d} FROM items WHERE ({filter} OR {other_filter}) ORDER BY 2 LIMIT {k}",
    "SELECT id, 1 - ({d}) FROM items ORDER BY 2 DESC LIMIT {k} OFFSET {skip}",
    "SELECT id, ({d}) * -1 FROM items WHERE {filter} ORDER BY 2 DESC LIMIT {k}",
    "SELECT id, {p_d} FROM items, {probe} ORDER BY 2 LIMIT {k}",
    "SELECT id, {p_d} FROM items JOIN {probe} ON tenant = n ORDER BY 2 LIMIT {k}",
    """SELECT id, {d} FROM (SELECT id, key FROM items WHERE id % 2 = 0 AND {filter} UNION ALL
       SELECT id, key FROM items WHERE id % 2 = 1) united ORDER BY 2 LIMIT {k}""",
]

# From here on, every shape has one right set of rows.
ORDERINGS = [
    "SELECT id FROM items ORDER BY {d}, id LIMIT {k}",
    "SELECT id FROM items ORDER BY {d} FETCH FIRST {k} ROWS WITH TIES",
    "SELECT rank() OVER (ORDER BY {d}) FROM items ORDER BY {d} LIMIT {k}",
    "SELECT DISTINCT {d} FROM items ORDER BY 1 LIMIT 3",
    "SELECT {d}, count(*) FROM items GROUP BY 1 ORDER BY 1 LIMIT 3",
    "SELECT min({d}) FROM items",
    "SELECT id, generate_series(1, tenant % 3), random() FROM items ORDER BY {d}, id LIMIT {k}",
    "SELECT n, d FROM {probes}, LATERAL (SELECT {p_d} d FROM items ORDER BY 1 LIMIT {k}) hit",
    "SELECT n, (SELECT id FROM items ORDER BY {p_d}, id LIMIT 1) FROM {probes}",
    "SELECT dense_rank() OVER (ORDER BY {d}) r FROM items ORDER BY r LIMIT {k} OFFSET {skip}",
    "SELECT row_number() OVER (ORDER BY {d}) r, {d} FROM items WHERE {filter} ORDER BY r LIMIT {k}",
    "SELECT id, rank() OVER (ORDER BY 1 - ({d}) DESC) r FROM items ORDER BY r, id LIMIT {k}",
    "SELECT id FROM items ORDER BY round((1 - ({d}))::numeric, 1) DESC NULLS LAST, id LIMIT {k}",
    "SELECT {d} FROM items ORDER BY 1 NULLS FIRST LIMIT {k} OFFSET {skip}",
    "SELECT {p_d} FROM items, {probes} ORDER BY 1 LIMIT {k}",
    """SELECT n, d FROM {probes},
       LATERAL (SELECT {p_d} d FROM items WHERE tenant = n ORDER BY 1 LIMIT {k}) hit""",
]
EVERY_ROW = "SELECT count(*), sum(hashint8(id)) FROM (SELECT id FROM items ORDER BY {d}) ordered"

CONDITIONS = [
    "SELECT id FROM items WHERE {near}",
    "SELECT id, tenant FROM items WHERE {near} AND tenant <> {tenant}",
    "SELECT count(*) FROM items WHERE {near}",
    "SELECT id FROM items WHERE {near} OR {other_near}",
    "SELECT id FROM items WHERE {near} AND {other_near}",
    "SELECT id FROM items WHERE {near} AND NOT {other_near}",
    "SELECT EXISTS (SELECT FROM items WHERE {near})",
    "SELECT n, id FROM {probes} JOIN items ON {p_near}",
    "SELECT n, id FROM {probes} LEFT JOIN items ON {p_near} AND tenant > {tenant}",
    "SELECT n FROM {probes} WHERE NOT EXISTS (SELECT FROM items WHERE {p_near} AND id % 7 = 0)",
    "SELECT n, (SELECT count(*) FROM items WHERE {p_near}) FROM {probes}",
    "SELECT id FROM items WHERE {never} AND {raising_near}",
    "SELECT id FROM items WHERE {near} OR ({never} AND {raising_near})",
    "SELECT n, id FROM {probes} LEFT JOIN items ON n % 2 = 1 AND {p_near_if_odd}",
    "SELECT id FROM items WHERE {near} AND {filter}",
    "SELECT id FROM items WHERE {filter} AND ({near} OR {other_near} AND {other_filter})",
    "SELECT n, id FROM {probes} JOIN items ON {p_near} AND tenant >= n",
]
RADIUS_CONDITIONS = [
    "SELECT id FROM items WHERE {d} < {radius}",
    "SELECT id FROM items WHERE {radius} >= {swapped}",
    "SELECT id FROM items WHERE {d} = {radius}",
    "SELECT id FROM items WHERE {d} BETWEEN {radius} - 1 AND {radius}",
    "SELECT id FROM items WHERE 1 - ({d}) / 3 >= 1 - {radius} / 3",
    "SELECT n, id FROM {probes} JOIN items ON {p_d} <= {radius}",
    "SELECT id FROM items WHERE {d} <= {number}",
    "SELECT id FROM items WHERE 1 - ({d}) > {number}",
    "SELECT id FROM items WHERE {never} AND {d} <= 1 / {zero}",
    "SELECT n, id FROM {probes} LEFT JOIN items ON n % 2 = 1 AND {p_d} <= 0.5 / (n % 2)",
    # No ids: after a heap-only update, a bitmap scan meets a page's rows in another order.
    "SELECT count(*), random() FROM items WHERE {d} <= {radius} AND random() * 2 < 1",
    "SELECT id FROM items WHERE random() < 0.5 AND {d} <= {radius}",
]
INTEGER_CONDITIONS = [
    "SELECT id FROM items WHERE key <~> {integer} <= 24",
    "SELECT id FROM items WHERE 25::smallint > ({integer} <~> key)",
    "SELECT id FROM items WHERE key <~> (SELECT {integer}) <= {number}",
    "SELECT id FROM items WHERE bit_count((key # {q})::bit(64)) <= {number}",
    "SELECT id FROM items WHERE (key <~> {q})::int < 9",
]
INTEGER_RANKINGS = ["SELECT id, key <~> {integer} FROM items ORDER BY 2 LIMIT {k}"]
BIT_CONDITIONS = ["SELECT id FROM items WHERE bit_count(key # {q}) <= {radius}"]
ARRAY_CONDITIONS = ["SELECT id FROM items WHERE key @> ANY (ARRAY[{q}, NULL, {other}, {q}])"]

PROBES = 40

INTEGERS = [
    f"({number})::{type}"
    for type, bits in [("smallint", 16), ("integer", 32), ("bigint", 64), ("numeric", 64)]
    for number in (-(2 ** (bits - 1)), -1, 0, 7, 2 ** (bits - 1) - 1)
] + [f"{2**64 - 1}::numeric"]
NUMBERS = INTEGERS + [
    f"'{number}'::{type}"
    for type in ("numeric", "real", "float8")
    for number in ("-Infinity", "-3e38", "-0.7", "1e-37", "0.3", "7.5", "3e38", "Infinity", "NaN")
]

_NEWEST = "(SELECT max(id) FROM items)"
_SCANS = """SELECT sum(pg_stat_get_xact_numscans(indexrelid)) FROM pg_index
            WHERE indrelid = 'items'::regclass AND NOT indisprimary"""
BY_INDEX = "SET LOCAL enable_seqscan = off"
BY_SEQSCAN = """SET LOCAL enable_seqscan = on; SET LOCAL enable_indexscan = off;
                SET LOCAL enable_bitmapscan = off"""
_FROM_THE_FIRST_ROW = "SET LOCAL synchronize_seqscans = off"  # or random() would meet other rows
_MODES = {
    "plain": "",
    "prepared": "SET LOCAL plan_cache_mode = force_generic_plan",
    "bitmap": "SET LOCAL enable_indexscan = off",
    "approximate": "SET LOCAL pgsieve.recall = 0.5; SET LOCAL pgsieve.candidate_factor = 2",
}


def results_of(db, statements):
    cursor = db.execute(";\n".join(statements), prepare=False)
    results = []
    while True:
        if cursor.pgresult.nfields:
            results.append(cursor.fetchall())
        if not cursor.nextset():
            return results


def _rank(row):
    distance = row[1]
    return (2, 0) if distance is None else (1, 0) if distance != distance else (0, distance)


def assert_ranking(found, expected, query, exact=True, may_be_short=False):
    ranks = [_rank(row) for row in found]
    expected = expected[: len(found)] if may_be_short else expected
    assert len({row[0] for row in found}) == len(found) == len(expected), query
    assert [row[2:] for row in found] == [row[2:] for row in expected], query
    in_order = sorted(ranks, reverse="DESC" in query)
    assert ranks == ([_rank(row) for row in expected] if exact else in_order), query


class Queries:
    def __init__(self, subject, literals, rng):
        self._subject, self._literals, self._rng = subject, literals, rng
        self._conditions = CONDITIONS + RADIUS_CONDITIONS
        if "@>" in subject.condition:
            self._conditions += ARRAY_CONDITIONS
        if subject.query_type.startswith("bit") and subject.operator == "<~>":
            self._conditions += BIT_CONDITIONS
        self._rankings = RANKINGS
        self.exact_count = 0  # of the queries checked, with the index or without
        if subject.query_type == "bigint":
            self._conditions += INTEGER_CONDITIONS
            self._rankings = RANKINGS + INTEGER_RANKINGS

    def literal(self):
        return self._subject.literal(self._rng.choice(self._literals))

    def fill(self, shape, query=None):
        subject, rng = self._subject, self._rng
        query, other, first = query or self.literal(), self.literal(), rng.randrange(PROBES - 2)
        zero = rng.choice(["(SELECT 0)", "(pg_backend_pid() * (SELECT 0))"])
        raising = f"(CASE WHEN 1 / {zero} = 1 THEN {query} END)"
        if_odd = rng.choice(["({})", "(SELECT {})"]).format(
            "CASE 1 / (n % 2) WHEN 1 THEN probe END"
        )
        filters = [rng.choice(FILTERS).format(*rng.choices(range(PROBES), k=2)) for _ in range(2)]
        return shape.format(
            filter=filters[0],
            other_filter=filters[1],
            zero=zero,
            never=rng.choice(["tenant < 0", "source IS NULL", "tenant > 99"]),
            raising_d=subject.distance(raising),
            raising_near=subject.near(raising),
            p_near_if_odd=subject.near(if_odd),
            number=rng.choice(NUMBERS),
            integer=rng.choice(INTEGERS),
            q=query,
            other=other,
            d=subject.distance(query),
            items_d=subject.distance(query, key="items.key"),
            swapped=subject.distance("key", key=query),
            near=subject.near(query),
            other_near=subject.near(other),
            radius=f"(SELECT min({subject.distance(query, key='sample')}) FROM probes)",
            probes=f"(SELECT * FROM probes WHERE n IN ({first}, {first + 1})) p",
            probe=f"(SELECT * FROM probes WHERE n = {first}) p",
            p_d=subject.distance("probe"),
            p_near=subject.near("probe"),
            recent=f"id BETWEEN {_NEWEST} - {rng.choice([5, 100, 1000])} AND {_NEWEST}",
            k=rng.choice([1, 1, 3, 10, 10, 10, 40, 300]),
            skip=rng.choice([0, 5, 50]),
            tenant=rng.randrange(PROBES),
        )

    def _statements(self, shape, mode):
        if mode != "prepared":
            return self.fill(shape)
        return f"""PREPARE q ({self._subject.query_type}) AS {self.fill(shape, "$1")};
                   EXECUTE q ({self.literal()}); DEALLOCATE q"""

    def check(self, db, count):
        """Returns how many of the queries were exact, and answered by the index."""
        (mode,) = self._rng.choices(list(_MODES), [12, 3, 3, 1])
        choices = {
            "bitmap": self._conditions,
            "approximate": self._rankings + self._conditions,
        }.get(mode, self._rankings + ORDERINGS + self._conditions)
        shapes = self._rng.choices(choices, k=count)
        if mode == "plain" and self._rng.random() < 0.3:
            shapes[0] = EVERY_ROW
        queries = [f"SET seed = 0.5; {self._statements(shape, mode)}" for shape in shapes]
        batch = ["DEALLOCATE ALL", _FROM_THE_FIRST_ROW, BY_INDEX, _MODES[mode], _SCANS]
        batch += [f"{query}; {_SCANS}" for query in queries]
        with db.transaction(force_rollback=True):
            results = results_of(db, [*batch, BY_SEQSCAN, *queries, _SCANS])

        scans = [rows[0][0] for rows in results[: 2 * count + 1 : 2]]
        assert results[-1][0][0] == scans[-1], "the sequential scans used the index"
        answers = zip(results[1 : 2 * count : 2], results[2 * count + 1 : -1], strict=True)
        for shape, query, (found, expected) in zip(shapes, queries, answers, strict=True):
            if shape in self._rankings:
                exact = mode != "approximate"
                assert_ranking(found, expected, query, exact, not exact and shape in THRESHOLDS)
            else:
                assert sorted(map(repr, found)) == sorted(map(repr, expected)), query
        if mode == "approximate":
            return 0
        self.exact_count += count
        return sum(after > before for before, after in pairwise(scans))


class OpenScan:
    """A cursor on the index, left part of the way through. It needs a transaction."""

    def __init__(self, db, query, first_rows=1, name="scan"):
        self._db, self._query, self._name = db, query, name
        with db.transaction(force_rollback=True):
            (self._expected,) = results_of(db, [BY_SEQSCAN, query])
        declare = f"DECLARE {name} NO SCROLL CURSOR FOR {query}"
        (before, self._found, after) = results_of(
            db, [BY_INDEX, _SCANS, declare, f"FETCH {first_rows} FROM {name}", _SCANS]
        )
        assert after > before, f"the index was not used for {query}"

    def finish(self):
        (rest,) = results_of(self._db, [f"FETCH ALL FROM {self._name}", f"CLOSE {self._name}"])
        assert_ranking(self._found + rest, self._expected, self._query)
