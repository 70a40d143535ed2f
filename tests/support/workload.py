"""A state machine of random SQL, for the random, crash, concurrent and standby tests.

The table is items (id, tenant, source, key). A key is that of row `source` in the table `pool`.
"""

import itertools
import re

import numpy as np

from tests.support.queries import copy_rows, notices_of, value
from tests.support.shapes import BY_INDEX, PROBES, OpenScan, Queries, results_of

POOL_ROWS = 6007  # a prime, so that any stride visits every row

# These run beside open transactions.
UPKEEP = [
    "VACUUM (TRUNCATE off) items",
    "VACUUM (TRUNCATE off, INDEX_CLEANUP on) items",
    "VACUUM (TRUNCATE off, INDEX_CLEANUP on, ANALYZE) items",
    "SELECT pgsieve_compact('items_idx')",
]


class Workload:
    def __init__(self, db, subject, rng):
        self.subject = subject
        self.filter_columns = []  # of the next index
        keys, queries = subject.make(np.random.default_rng(rng.getrandbits(32)), POOL_ROWS)
        self.keys = [None if n % 97 == 96 else key for n, key in enumerate(keys)]
        self._literals = queries
        db.execute(f"""CREATE TABLE pool (n int PRIMARY KEY, key {subject.key_type});
                       CREATE TABLE probes (n int PRIMARY KEY, sample {subject.key_type},
                                            probe {subject.query_type})""")
        copy_rows(db, "pool", enumerate(self.keys))
        probes = [(n, keys[n], queries[n] if n else None) for n in range(PROBES)]
        copy_rows(db, "probes", probes)
        db.execute("ANALYZE pool, probes")

    def prepare(self, db):
        db.prepare_threshold = None
        db.execute("SET default_transaction_isolation = 'repeatable read'")
        for statement in self.subject.setup:
            db.execute(statement)
        return db

    def create_table(self, db, kind=""):
        db.execute(f"""DROP TABLE IF EXISTS items;
                       CREATE {kind} TABLE items (id bigint PRIMARY KEY, tenant int, source int,
                                                  key {self.subject.key_type})""")

    def create_index(self, db, how="", name="items_idx"):
        keys = ", ".join([self.subject.index.removesuffix(")"), *self.filter_columns])
        db.execute(f"CREATE INDEX {how} {name} ON items USING {keys})")

    def start(self, db, rng, rows, kind=""):
        """A fresh table with that many rows and its index. Returns the writer of those rows."""
        self.create_table(self.prepare(db), kind)
        writer = Writer(self, rng, rows)
        writer.commit(db, lambda: writer.insert(db, rows))
        self.create_index(db)
        return writer

    def queries(self, rng):
        return Queries(self.subject, self._literals, rng)

    def ranking(self, rng, limit=""):
        return self.queries(rng).fill(f"SELECT id, {{d}} FROM items ORDER BY 2 {limit}")

    def open_scan(self, db, rng):
        limit = rng.choice(["", "LIMIT 500"])
        return OpenScan(db, self.ranking(rng, limit), rng.choice([1, 20, 300]))

    def rows_by_index(self, db):
        """{id: source} for all rows, as the index finds them."""
        distance = self.subject.distance(self.subject.literal(self._literals[0]))
        query = f"SELECT id, source FROM items ORDER BY {distance}"
        with db.transaction():
            in_order = f"{BY_INDEX}; SET LOCAL enable_bitmapscan = off"
            plan, rows = results_of(db, [in_order, f"EXPLAIN {query}", query])
        assert "items_idx" in plan[0][0]
        assert len(rows) == len(dict(rows)), "a row came back twice"
        return dict(rows)


class Writer:
    """Changes the rows of its own range of ids, and knows which changes were acknowledged."""

    def __init__(self, workload, rng, usual_rows, number=0):
        self._workload, self._rng, self._usual_rows = workload, rng, usual_rows
        self._first_id = self._next_id = number << 40
        self.rows = {}  # {id: source}
        self._pending = {}
        self.in_doubt = None  # the rows, if a COMMIT that got no answer took effect

    def transaction(self, db, before_end=None):
        def change():
            for _ in range(self._rng.choice([1, 1, 2, 4])):
                if self._rng.random() < 0.1:
                    kept = dict(self._pending)
                    with db.transaction(force_rollback=True):
                        self._statement(db)
                    self._pending = kept
                else:
                    self._statement(db)
            if before_end:
                before_end()

        if self._rng.random() < 0.15:
            self._pending = dict(self.rows)
            with db.transaction(force_rollback=True):
                change()
        else:
            self.commit(db, change)

    def commit(self, db, change):
        self._pending = dict(self.rows)
        with db.transaction():
            change()
            self.in_doubt = self._pending
        self.rows, self.in_doubt = self._pending, None

    def reconcile(self, found):
        """After a crash: `found` must be the acknowledged rows, or those that were in doubt."""
        if found != self.in_doubt:
            assert not found.items() ^ self.rows.items()
        self.rows, self.in_doubt = found, None

    def _statement(self, db):
        count = self._rng.choice([1, 10, self._usual_rows // 20 + 1, self._usual_rows // 3 + 1])
        grow = 6 if len(self._pending) < self._usual_rows else 0.5
        steps = [self.insert, self._copy, self._upsert, self._update, self._touch, self.delete]
        self._rng.choices(steps, [grow, grow / 6, 0.5, 2, 1, 3])[0](db, count)

    def _new_ids(self, count):
        self._next_id += count
        return range(self._next_id - count, self._next_id)

    def _old_ids(self, count):
        start = self._rng.randrange(max(len(self._pending) - count, 0) + 1)
        ids = list(itertools.islice(sorted(self._pending), start, start + count)) or [-1]
        return f"id BETWEEN {ids[0]} AND {ids[-1]} AND id % {self._rng.choice([1, 1, 3])} = 0"

    def _source(self):
        stride, start = self._rng.randrange(1, 1000), self._rng.randrange(POOL_ROWS)
        return f"(id * {stride} + {start}) % {POOL_ROWS}"

    def _write(self, db, statement):
        self._pending.update(db.execute(f"{statement} RETURNING id, source"))

    def _insert(self, db, first, last, conflict=""):
        self._write(
            db,
            f"""INSERT INTO items SELECT id, id % {PROBES}, n, key
                FROM generate_series({first}::bigint, {last}) id JOIN pool ON n = {self._source()}
                {conflict}""",
        )

    def insert(self, db, count):
        ids = self._new_ids(count)
        self._insert(db, ids.start, ids.stop - 1)

    def _upsert(self, db, count):
        ids = self._new_ids(count)
        conflict = "ON CONFLICT (id) DO UPDATE SET source = excluded.source, key = excluded.key"
        self._insert(db, max(ids.start - count, self._first_id), ids.stop - 1, conflict)

    def _copy(self, db, count):
        rows = {id: self._rng.randrange(POOL_ROWS) for id in self._new_ids(count)}
        keys = self._workload.keys
        copy_rows(db, "items", ((id, id % PROBES, n, keys[n]) for id, n in rows.items()))
        self._pending.update(rows)

    def _update(self, db, count):
        row = f"SELECT n, key FROM pool WHERE n = {self._source()}"
        self._write(db, f"UPDATE items SET (source, key) = ({row}) WHERE {self._old_ids(count)}")

    def _touch(self, db, count):
        """A heap-only update, wherever the page has room."""
        db.execute(
            f"UPDATE items SET tenant = (tenant + 1) % {PROBES} WHERE {self._old_ids(count)}"
        )

    def delete(self, db, count):
        for (id,) in db.execute(f"DELETE FROM items WHERE {self._old_ids(count)} RETURNING id"):
            del self._pending[id]


def pages_in_use(db):
    """The index's blocks that cannot be reused, once it is compacted and no snapshot is old."""
    db.execute("VACUUM (INDEX_CLEANUP on) items")
    db.execute("SELECT pgsieve_compact('items_idx')")
    db.execute("SELECT pg_current_xact_id()")  # retired blocks wait for a later transaction
    messages = notices_of(db, "VACUUM (VERBOSE, INDEX_CLEANUP on) items")
    pages = re.search(r'"items_idx": pages: (\d+) in total.* (\d+) reusable', "".join(messages))
    return int(pages[1]) - int(pages[2])


def index_pages(db):
    return value(db, "SELECT pg_relation_size('items_idx') / 8192")
