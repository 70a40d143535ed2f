"""A table with a filter column of each kind, and random conditions on them."""

import numpy as np

from tests.support.queries import (
    assert_same_ranking,
    assert_same_rows,
    by_forced_index,
    copy_rows,
    plan_nodes,
    settings,
)
from tests.support.subjects import with_columns

# Each value is a function of the row's id, scrambled by h(id, salt). Some are NULL.
COLUMNS = {
    "tenant": ("bigint", "CASE WHEN h(id, 1) % 3 = 0 THEN 0 ELSE h(id, 2) % (1 + id % 300) END"),
    "created": ("timestamptz", "timestamptz '2020-01-01Z' + h(id, 3) % 1000000 * interval '1 min'"),
    "tags": ("text[]", "(ARRAY['t' || h(id, 4) % 3, 't' || h(id, 5) % 50, NULL])[1:h(id, 6) % 4]"),
    "flag": ("boolean", "h(id, 7) % 4 = 0"),
}


def _null_at_times(name, expression):
    return f"CASE WHEN h(id, {len(name) + 100}) % 20 > 0 THEN {expression} END"


class Catalog:
    """The table items (id, key, ...), with an index on the key and all the other columns."""

    def __init__(self, db, subject, rows, columns=COLUMNS, kind="", partitioning=""):
        self.db, self.subject, self.columns = db, subject, columns
        keys, self._queries = subject.make(np.random.default_rng(7), rows)
        definitions = ", ".join(f"{name} {sql_type}" for name, (sql_type, _) in columns.items())
        for statement in subject.setup:
            db.execute(statement)
        db.execute(f"""
            CREATE FUNCTION h(id int, salt int) RETURNS int IMMUTABLE
                RETURN hashint8(id * 1000::bigint + salt) & 2147483647;
            CREATE TABLE keys (id int, key {subject.key_type});
            CREATE {kind} TABLE items (id int, key {subject.key_type}, {definitions}) {partitioning}
        """)
        copy_rows(db, "keys", ((i, key if i % 97 else None) for i, key in enumerate(keys)))

    def load(self, start=0, stop=2**31 - 1):
        values = (_null_at_times(name, sql) for name, (_, sql) in self.columns.items())
        self.db.execute(
            f"INSERT INTO items SELECT id, key, {', '.join(values)} FROM keys"
            f" WHERE id >= {start} AND id < {stop}"
        )
        return self

    def create_index(self, columns=None, how=""):
        listed = with_columns(self.subject, columns or ", ".join(self.columns)).index
        self.db.execute(f"CREATE INDEX {how} items_idx ON items USING {listed}")
        self.db.execute("ANALYZE items")
        return self

    def query(self, row=1):
        return self.subject.literal(self._queries[row])

    def nearest(self, condition, row=1, limit=10):
        distance = self.subject.distance(self.query(row))
        return f"SELECT id, {distance} FROM items WHERE {condition} ORDER BY 2 LIMIT {limit}"

    def within(self, condition, row=1):
        return f"SELECT id FROM items WHERE {self.subject.near(self.query(row))} AND {condition}"

    def check_nearest(self, condition, row=1, limit=10, db=None):
        """The plan's own filter would hide rows that the index should not have returned."""
        db, query = db or self.db, self.nearest(condition, row, limit)
        with settings(db, enable_seqscan="off"):
            assert rows_removed(db, query) == 0, query
        return assert_same_ranking(db, query, run=by_forced_index)

    def check_at_random(self, rng, times, db=None):
        for _ in range(times):
            condition, row = random_condition(rng), int(rng.integers(len(self._queries)))
            self.check_nearest(condition, row, rng.choice([1, 10, 10, 300]), db)
            assert_same_rows(db or self.db, self.within(condition, row), run=by_forced_index)


def rows_removed(db, query, parameters=None):
    nodes = plan_nodes(db, query, parameters, ", ANALYZE")
    return sum(node.get("Rows Removed by Filter", 0) for node in nodes)


def random_condition(rng):
    """One to three conditions on COLUMNS, which between them pass any share of the rows."""

    def tenant():
        return int(rng.choice([0, 1, rng.integers(20), rng.integers(320)]))

    def time():
        return f"timestamptz '2020-01-01Z' + interval '{rng.integers(-1000, 1_001_000)} min'"

    def tags():
        chosen = [f"t{rng.integers(rng.choice([3, 52]))}" for _ in range(rng.integers(4))]
        return f"'{{{','.join(chosen)}}}'"

    def comparison():
        return rng.choice(["<", "<=", ">", ">=", "<>"])

    makers = [
        lambda: f"tenant = {tenant()}",
        lambda: f"tenant IN ({tenant()}, {tenant()}, {tenant()})",
        lambda: f"tenant {comparison()} {tenant()}",
        lambda: f"created {comparison()} {time()}",
        lambda: (
            f"created BETWEEN {(start := time())} AND {start} + interval '{rng.integers(40)} d'"
        ),
        lambda: f"tags && {tags()}",
        lambda: f"tags @> {tags()}",
        lambda: rng.choice(["flag", "NOT flag"]),
        lambda: f"{rng.choice(list(COLUMNS))} IS {rng.choice(['', 'NOT'])} NULL",
    ]
    chosen = rng.choice(len(makers), rng.choice([1, 1, 2, 3]), replace=False)
    return " AND ".join(makers[i]() for i in chosen)
