"""Two promises about approximate searches, on the tables of workload.py and at the default recall:
pages are slices of one list, and the index makes no query more than twice as slow."""

from tests.support.queries import plan_nodes
from tests.support.shapes import BY_INDEX, results_of

PAGED = [
    "SELECT id, {d} AS d FROM items",
    "SELECT id, {d} AS d FROM items WHERE {filter}",
    "SELECT id, {d} AS d FROM items WHERE id % 3 > 0",
]
PAGES = 4

# The planner expects a third of the rows to pass each of these. Few do, or none.
WORST_CASES = [
    "SELECT id FROM items WHERE id % 5000 < {k} / 10 ORDER BY {d} LIMIT 10",
    "SELECT id FROM items WHERE to_jsonb(source) < '{skip}' ORDER BY {d} LIMIT 10",
    "SELECT id FROM items WHERE {filter} AND id % 7 > 6 ORDER BY {d} LIMIT 1",
    "SELECT id FROM items JOIN pool ON n = source WHERE n % 7 > 6 ORDER BY {items_d} LIMIT 10",
    "SELECT id FROM items WHERE id % 5000 < {k} / 10 ORDER BY 1 - ({d}) DESC LIMIT 10",
    "SELECT rank() OVER (ORDER BY {d}) r FROM items WHERE id % 7 > 6 ORDER BY r LIMIT 10",
    "SELECT id FROM items ORDER BY {d} LIMIT 100000",
]
BUFFER_IN_ROWS = 3  # pinning and locking a page, beside testing a row on it
START_IN_ROWS = 3000  # what a search may take, however little the other plan does

_DEFAULT_RECALL = "SET LOCAL pgsieve.recall TO DEFAULT"


def check_pages(db, queries, rng):
    """By OFFSET, by a cursor, and from the last distance. Returns whether it had the rows."""
    rows, size = f"SELECT * FROM ({queries.fill(rng.choice(PAGED))}) hit", rng.choice([3, 10, 20])
    ordered = f"{rows} ORDER BY d"
    with db.transaction(force_rollback=True):
        # Once a search runs out of rows, those that it missed come out too.
        if db.execute(f"SELECT count(d) FROM ({rows}) counted").fetchone()[0] < 10 * PAGES * size:
            return False
        statements = [BY_INDEX, "SET LOCAL enable_bitmapscan = off", _DEFAULT_RECALL]
        statements += [f"{ordered} LIMIT {PAGES * size}"]
        statements += [f"{ordered} LIMIT {size} OFFSET {page * size}" for page in range(PAGES)]
        statements += [f"DECLARE pages CURSOR FOR {ordered} LIMIT {PAGES * size}"]
        whole, *pages = results_of(db, statements + [f"FETCH {size} FROM pages"] * PAGES)
        last = whole[size - 1][1]
        rest = [row for row in whole if row[1] > last]
        after = db.execute(f"{rows} WHERE d > '{last!r}' ORDER BY d LIMIT {len(rest)}").fetchall()

    def distances(hits):
        """Rows that tie may fall either way, as under a sequential scan."""
        return [distance for _, distance in hits]

    for way in (pages[:PAGES], pages[PAGES:]):
        assert distances(row for page in way for row in page) == distances(whole), ordered
    assert distances(after) == distances(rest), f"{ordered}, after {last}"
    return True


def _work(db, query):
    """The rows that the plan's scans read and its buffer accesses, in rows; and its indexes."""
    nodes = plan_nodes(db, query, options=", ANALYZE, BUFFERS, TIMING off")
    rows = sum(
        (node["Actual Rows"] + node.get("Rows Removed by Filter", 0)) * node["Actual Loops"]
        for node in nodes
        if "Relation Name" in node
    )
    buffers = nodes[0]["Shared Hit Blocks"] + nodes[0]["Shared Read Blocks"]
    return rows + BUFFER_IN_ROWS * buffers, {node.get("Index Name") for node in nodes}


def check_worst_case(db, queries, rng):
    """Returns whether the planner chose the index."""
    query = queries.fill(rng.choice(WORST_CASES))
    with db.transaction(force_rollback=True):
        db.execute(_DEFAULT_RECALL)
        work, indexes = _work(db, query)
        db.execute("DROP INDEX items_idx")
        plain_work, _ = _work(db, query)
    assert work <= 2 * plain_work + START_IN_ROWS, query
    return "items_idx" in indexes
