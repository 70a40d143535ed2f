"""Loading rows, and comparing an index's answers with a sequential scan's."""

from contextlib import contextmanager

from psycopg.rows import namedtuple_row


def column(db, query, parameters=None):
    return [row[0] for row in db.execute(query, parameters, prepare=False)]


def value(db, query, parameters=None):
    (only,) = column(db, query, parameters)
    return only


def notices_of(db, statement):
    notices = []
    db.add_notice_handler(note := lambda notice: notices.append(notice.message_primary))
    db.execute(statement)
    db.remove_notice_handler(note)
    return notices


def copy_rows(db, table, rows):
    with db.cursor().copy(f"COPY {table} FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)


@contextmanager
def settings(db, **values):
    """Changes settings for a block. A double underscore stands for a dot."""
    change = "SELECT set_config(%s, %s, false)"
    names = {name.replace("__", "."): str(setting) for name, setting in values.items()}
    before = {name: value(db, "SELECT current_setting(%s, true)", [name]) for name in names}
    for item in names.items():
        db.execute(change, item)
    try:
        yield
    finally:
        for item in before.items():
            db.execute(change, item)


def plan_nodes(db, query, parameters=None, options=""):
    """Every node of the query's plan, parents first."""

    def walk(node):
        yield node
        for child in node.get("Plans", []):
            yield from walk(child)

    (explained,) = value(db, f"EXPLAIN (FORMAT JSON {options}) {query}", parameters)
    return list(walk(explained["Plan"]))


def sieve_scans(db, query, parameters=None, options=""):
    """The plan's scans of pgsieve indexes."""
    ours = column(
        db,
        """SELECT relname FROM pg_class JOIN pg_am ON pg_am.oid = relam
           JOIN pg_proc ON pg_proc.oid = amhandler WHERE probin = 'pgsieve'""",
    )
    nodes = plan_nodes(db, query, parameters, options)
    return [node for node in nodes if node.get("Index Name") in ours]


def switches(db, query, parameters=None):
    """Runs the query, and gives the nodes that may switch to the plan without the index."""
    nodes = plan_nodes(db, query, parameters, ", ANALYZE, TIMING OFF")
    return [node for node in nodes if node.get("Custom Plan Provider") == "pgsieve switch"]


def by_index(db, query, parameters=None):
    """The query's rows, which the planner must choose to find through a pgsieve index."""
    assert sieve_scans(db, query, parameters), "\n".join(column(db, f"EXPLAIN {query}", parameters))
    return db.execute(query, parameters, prepare=False).fetchall()


def by_forced_index(db, query, parameters=None):
    """The same where a sequential scan may really be cheaper."""
    with settings(db, enable_seqscan="off"):
        return by_index(db, query, parameters)


def by_seqscan(db, query, parameters=None):
    with settings(db, enable_seqscan="on", enable_indexscan="off", enable_bitmapscan="off"):
        assert not sieve_scans(db, query, parameters)
        return db.execute(query, parameters, prepare=False).fetchall()


def assert_same_rows(db, query, parameters=None, run=by_index):
    """For a query with no order. Returns the rows, sorted."""
    found = sorted(run(db, query, parameters), key=repr)
    assert found == sorted(by_seqscan(db, query, parameters), key=repr)
    return found


def distances(rows):
    """In a form in which NaN equals NaN, and the two zeros tie as they do in SQL."""
    return [0 if row[1] == 0 else repr(row[1]) for row in rows]


def assert_same_ranking(db, query, parameters=None, run=by_index):
    """For a query that selects (id, distance) by distance. Ties may fall either way."""
    found, expected = run(db, query, parameters), by_seqscan(db, query, parameters)
    assert distances(found) == distances(expected)
    assert len({row[0] for row in found}) == len(found), "a row came back twice"
    return found


def _one_row(db, query, parameters=None):
    return db.cursor(row_factory=namedtuple_row).execute(query, parameters).fetchone()


def last_scan(db):
    return _one_row(db, "SELECT * FROM pgsieve_last_scan()")


def index_state(db, index):
    return _one_row(db, "SELECT * FROM pgsieve_index_state(%s)", [index])


def verify(db, index):
    db.execute("SELECT pgsieve_verify(%s)", [index])


def buffers_used(db, query):
    plan = value(db, f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {query}")[0]["Plan"]
    return plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]
