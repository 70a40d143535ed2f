"""Filters and the shapes of applications' queries, on `passages`.

PGSIEVE_BENCH_ROWS replaces the million rows. A kept server remembers every index, ours too: the
case `indexes` builds ours afresh, and the peers' where they are missing. PGSIEVE_BENCH_WITHOUT=hnsw
spares the longest build, that of HNSW over the whole table.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from pgvector import Vector

from bench.duel import check, say
from bench.filtered_table import OURS, QUERIES, SORTING, Filtered, filtered
from bench.harness import Session, Work, named, race, show_time
from bench.plans import FEWEST_FOR_TIME, Plan, Trial, server_seconds, use
from bench.scale import FIRST_DAY, MILLION
from bench.tables import ANGLES, NEAREST, ItemTable, Search

type Filters = dict[str, tuple[str, list[Plan]]]  # a condition, and the plans that suit it alone

PLAIN = "SELECT id, v <=> %(q)b FROM items ORDER BY 2 LIMIT 10"
SHAPES = {
    "a threshold": """SELECT id, 1 - (v <=> %(q)b) FROM items WHERE 1 - (v <=> %(q)b) > 0.6
                      ORDER BY v <=> %(q)b LIMIT 10""",
    "ORDER BY similarity DESC": """SELECT id, 1 - (v <=> %(q)b) AS similarity FROM items
                                   ORDER BY similarity DESC LIMIT 10""",
    "rank()": """SELECT id, rank() OVER (ORDER BY v <=> %(q)b) FROM items
                 ORDER BY v <=> %(q)b LIMIT 10""",
    "a query vector from a row": """SELECT id, v <=> q
        FROM items, (SELECT q FROM questions WHERE number = %(n)b::int) question
        ORDER BY 2 LIMIT 10""",
}
SHARES = (0.1, 0.01, 0.001, 0.0001, 0.000003, 0)  # of the rows, that pass a filter


def check_ratio(title: str, ours: Work, other: Work, most: float) -> None:
    """Both run all the queries."""
    times = race({"ours": ours, "other": other}, rounds=3)
    both = " beside ".join(show_time(taken / QUERIES) for taken in times.values())
    check(f"{title}, {both}", times["ours"] / times["other"], most=most)


def beside_peers(items: Filtered, filters: Filters, most_over_plain: float | None = None) -> None:
    whole = items.peer_plans(items.rows)
    say(f"{items.title}, the peers on all rows: {'; '.join(plan.name for plan in whole) or 'none'}")
    truth = items.true_distances([condition for condition, _ in filters.values()])
    for name, (condition, own_plans) in filters.items():
        statement, title = Search(where=f"WHERE {condition}").sql(ANGLES), f"{items.title}, {name}"
        ask = partial(items.ask, statement)
        trial = Trial(items, QUERIES, ask, partial(items.data.recall, truth=truth[condition]))
        ours = trial.ours(OURS)
        check(f"{title}, recall", ours.recall, least=0.94)
        if most_over_plain:
            plain = partial(items.ask, NEAREST.sql(ANGLES))
            check_ratio(f"{title}, over no filter", ask, plain, most_over_plain)
        peers = trial.peers([*own_plans, SORTING, *whole], ours.recall)
        say(f"  {'; '.join(f'{plan}: {show_time(taken)}' for plan, taken in peers.items())}")
        items.report.compare(title, ours.seconds, peers, 4)


def indexes(session: Session, rows: int | None = None) -> None:
    with filtered(session, rows, afresh=True) as items:
        items.peer_plans(items.rows)
        for tenant, size in items.tenants().items():
            items.tenant_plans(tenant, size)


def tenants(session: Session, rows: int | None = None) -> None:
    with filtered(session, rows) as items:
        filters = {
            f"a tenant of {size:,}": (f"tenant = {tenant}", items.tenant_plans(tenant, size))
            for tenant, size in items.tenants().items()
        }
        beside_peers(items, filters, most_over_plain=1.5)


def dates_and_tags(session: Session, rows: int | None = None) -> None:
    def days(count: int) -> str:
        first = f"date '{FIRST_DAY}' + 600"
        return f"created >= {first} AND created < {first} + {count}"

    with filtered(session, rows) as items:
        tenant, size = list(items.tenants().items())[-2]
        filters = {
            "dates, 1%": (days(10), []),
            "dates, 20%": (days(200), []),
            "a tag, 0.8%": ("tags && '{20}'", []),
            "a tag, 12%": ("tags @> '{3}'", []),
            "dates, 20%, and a tag, 0.8%": (f"{days(200)} AND tags && '{{20}}'", []),
            f"a tenant of {size:,}, and a tag, 12%": (
                f"tenant = {tenant} AND tags @> '{{3}}'",
                items.tenant_plans(tenant, size),
            ),
        }
        beside_peers(items, filters)


def exact_methods(session: Session) -> None:
    """The passages' first dimensions make the codes and spheres. The queries are stored rows."""
    code, point = "binary_quantize(subvector(v, 1, 128))::bit(128)", "subvector(v, 1, 64)"
    tables = {
        "codes": (f"{code} AS key FROM items", "mih (key bit_hamming_ops, tenant)"),
        "spheres": (
            f"hypersphere({point}, 0.15)::hypersphere(64) AS key FROM items WHERE id % 4 = 0",
            "rbv (key, tenant)",
        ),
    }
    searches = [
        ("mih, top ten", "codes", code, "ORDER BY key <~> %s::bit(128) LIMIT 10"),
        ("mih, within 8 bits", "codes", code, "AND key <~> %s::bit(128) <= 8"),
        ("rbv, containing", "spheres", point, "AND key @> %s::vector"),
    ]
    with filtered(session) as items:
        for table, (rows, index) in tables.items():
            items.db.execute(f"""CREATE TABLE IF NOT EXISTS {table} AS SELECT id, tenant, {rows};
                                 DROP INDEX IF EXISTS {table}_filtered;
                                 CREATE INDEX {table}_filtered ON {table} USING {index}""")
            items.db.execute(f"VACUUM ANALYZE {table}")
        ids = (np.linspace(0, items.rows - 1, QUERIES).astype(int) // 4 * 4).tolist()
        for name, table, key, search in searches:
            stored = f"SELECT ({key})::text FROM items WHERE id = ANY (%s)"
            queries = [query for (query,) in items.session.fetch(stored, [ids])]
            statement = f"SELECT id, tenant FROM {table} WHERE {{}} {search}"
            plain = partial(items.one_by_one, statement.format("true"), queries)
            for tenant, size in items.tenants(table).items():
                narrowed = statement.format(f"tenant = {tenant}")
                title = f"{items.title}, {name}, a tenant of {size:,}, over no filter"
                check_ratio(title, partial(items.one_by_one, narrowed, queries), plain, 1.5)


def shapes(session: Session) -> None:
    """The policy shows its reader the largest tenant, also in the plain top ten."""

    def run(statement: str) -> None:
        for number, query in enumerate(items.data.queries):
            items.session.fetch(statement, {"n": number, "q": query})

    with filtered(session) as items:
        settings = {"app.tenant": list(items.tenants())[-1]}
        questions = enumerate(map(Vector, items.data.queries))
        items.session.load("questions", "number int PRIMARY KEY, q vector", questions)
        items.db.execute(f"""
            DO $$ BEGIN CREATE ROLE reader; EXCEPTION WHEN duplicate_object THEN END $$;
            GRANT USAGE ON SCHEMA {items.schema} TO reader;
            GRANT SELECT ON items, questions TO reader;
            ALTER TABLE items ENABLE ROW LEVEL SECURITY;
            DROP POLICY IF EXISTS own ON items;
            CREATE POLICY own ON items USING (tenant = current_setting('app.tenant')::int)""")
        use(items, replace(OURS, settings=settings))
        for role, how in [("none", ""), ("reader", ", under row security")]:
            items.set("role", role)
            for name, shape in SHAPES.items():
                title = f"{items.title}, {name}{how}, over a plain top ten"
                check_ratio(title, partial(run, shape), partial(run, PLAIN), 1.5)


def outside(session: Session) -> None:
    """Filters that the index does not hold and the planner cannot estimate."""
    with filtered(session) as items:
        items.db.execute("""
            CREATE TABLE IF NOT EXISTS notes AS
            SELECT id, jsonb_build_object('draw', hashint4(id) & 1048575) AS meta
            FROM items WHERE id % 10 = 0;
            CREATE UNIQUE INDEX IF NOT EXISTS notes_id ON notes (id); ANALYZE notes""")
        searches = {"LIMIT of a tenth of the rows": Search(items.rows // 10)}
        for share in SHARES:
            draws = round(share * 2**20)
            function = f"WHERE hashint4(id) & 1048575 < {draws}"
            json = f"JOIN notes USING (id) WHERE (meta ->> 'draw')::int < {10 * draws}"
            searches[f"a function that {share:.4%} pass"] = Search(where=function)
            searches[f"a join on JSON that {share:.4%} pass"] = Search(where=json)
        for name, search in searches.items():
            times = []
            for plan in (replace(SORTING, indexes=[*SORTING.indexes, *OURS.indexes]), SORTING):
                use(items, plan)
                few = partial(items.ask, search.sql(ANGLES), FEWEST_FOR_TIME)
                times.append(race({name: few}, rounds=1)[name] / FEWEST_FOR_TIME)
            title = (
                f"{items.title}, {name}, over no index, {' beside '.join(map(show_time, times))}"
            )
            check(title, times[0] / times[1], most=2)


def planning(session: Session) -> None:
    """In server time, on a table with B-trees alone, with the library loaded and without."""
    join = "items a JOIN items b ON b.id = a.tenant"
    statements = {
        "a look-up": "SELECT v FROM items WHERE id = 5",
        "a join with a LIMIT": f"SELECT a.id FROM {join} WHERE a.tenant < 9 ORDER BY 1 LIMIT 10",
    }
    loaded, bare = [ItemTable(session, "planning", ANGLES) for _ in range(2)]
    loaded.fill_once(np.ones((10_000, 2), np.float32), tenants=100, key="PRIMARY KEY")
    loaded.db.execute("LOAD 'pgsieve'")
    for name, statement in statements.items():
        loop = f"DO $$ BEGIN FOR i IN 1..1000 LOOP EXECUTE 'EXPLAIN {statement}'; END LOOP; END $$"
        rounds = [
            [server_seconds(one, partial(one.db.execute, loop)) / 1000 for one in (loaded, bare)]
            for _ in range(9)
        ]
        times = np.min(rounds, axis=0)
        title = f"planning {name}, over no library, {' beside '.join(map(show_time, times))}"
        check(title, times[0] / times[1], most=1.03)


CASES = [
    indexes,
    tenants,
    dates_and_tags,
    exact_methods,
    shapes,
    outside,
    planning,
    *(
        named(f"{case.__name__}_10m", case, rows=10 * MILLION)
        for case in (indexes, tenants, dates_and_tags)
    ),
]
