"""The frameworks' own searches, on 100,000 `passages` or PGSIEVE_BENCH_ROWS, in server time.

HNSW gets its best plan, at the least ef_search that matches our recall. A kept server remembers it.
"""

import re
from dataclasses import replace
from functools import partial

from bench import passages
from bench.duel import say
from bench.framework_sql import FRAMEWORKS, Framework, Question, Request
from bench.harness import Session, named, show_time
from bench.plans import ITERATIVE, Plan, Trial, rows_wanted, server_seconds, use
from bench.scale import Passages, Streamed
from bench.tables import ANGLES, BUILD_MEMORY, ItemTable

ROWS = 100_000
QUERIES = 60
TENANT_SHARES = (0.05, 0.005)

HNSW = [
    Plan("HNSW", ["hnsw"], {}, "hnsw"),
    Plan("HNSW, iterative", ["hnsw"], ITERATIVE, "hnsw"),
    Plan("HNSW, iterative, forced", ["hnsw"], ITERATIVE | {"enable_seqscan": "off"}, "hnsw"),
]
BARE = Plan("without filter columns", ["bare"])
OURS = Plan("pgsieve", ["filtered"])

type Answers = list[list[int]]


def short_name(framework: Framework) -> str:
    return re.sub(r"\W", "_", framework.name.lower())


def prepare(session: Session, framework: Framework) -> tuple[ItemTable, list[Question]]:
    rows, queries = rows_wanted(ROWS), passages.queries(QUERIES).vectors
    source = Passages(session, Streamed("passages", ANGLES, queries[:0], queries, rows))
    nearest = (
        "SELECT tenant::text FROM items GROUP BY tenant ORDER BY abs(count(*) - %s), 1 LIMIT 1"
    )
    tenants = [source.session.fetch(nearest, [rows * share])[0][0] for share in TENANT_SHARES]
    source.db.close()

    own = ItemTable(session, f"{short_name(framework)}_{rows}", ANGLES)
    own.set("maintenance_work_mem", BUILD_MEMORY)
    index = f"CREATE INDEX items_{{}} ON {framework.table} USING {{}} ({framework.key}{{}})"
    if own.value("SELECT to_regclass('items_hnsw')") is None:
        with own.db.transaction():
            own.db.execute(f"""CREATE SCHEMA {own.schema};
                               CREATE VIEW source AS TABLE {source.schema}.items""")
            framework.create(own.db, queries.shape[1])
            own.db.execute(f"DROP VIEW source; {index.format('hnsw', 'hnsw', '')}")
    own.db.execute("DROP INDEX IF EXISTS items_bare, items_filtered")
    own.db.execute(index.format("bare", "scann", ""))
    columns = framework.filter_columns and f", {framework.filter_columns}"
    own.db.execute(index.format("filtered", "scann", columns))
    own.db.execute(f"VACUUM ANALYZE {framework.table}")
    own.db.execute("CHECKPOINT")
    return own, [Question(query.tolist(), *tenants) for query in queries]


def share_found(found: Answers, truth: Answers) -> float:
    pairs = list(zip(found, truth, strict=False))
    wanted = sum(len(true) for _, true in pairs)
    return sum(len({*rows} & {*true}) for rows, true in pairs) / wanted if wanted else 1


def searches(session: Session, framework: Framework) -> None:
    own, questions = prepare(session, framework)
    requests = [framework.searches(question) for question in questions]

    def run(asked: list[Request], count: int) -> Answers:
        return [framework.ask(own.db, request) for request in asked[:count]]

    def as_it_runs(plan: Plan, **settings: object) -> Plan:
        return replace(plan, settings=plan.settings | framework.settings | settings)

    for name in requests[0]:
        ask = partial(run, [each[name] for each in requests])
        use(own, as_it_runs(OURS, **{"pgsieve.recall": 1}))
        recall = partial(share_found, truth=ask(QUERIES))
        trial = Trial(own, QUERIES, ask, recall, partial(server_seconds, own))
        title = f"{framework.name}, {name}"
        bare, ours = (trial.ours(as_it_runs(plan)) for plan in (BARE, OURS))
        say(f"{title}, {BARE.name}: recall {bare.recall:.3f} in {show_time(bare.seconds)}")
        peers = trial.peers(map(as_it_runs, HNSW), ours.recall)
        title += f", recall {ours.recall:.3f}"
        if peers:
            session.compare(title, ours.seconds, peers, 4)
        else:
            say(f"{title} | {show_time(ours.seconds)} | HNSW does not reach that recall")


CASES = [named(short_name(one), searches, framework=one) for one in FRAMEWORKS]
