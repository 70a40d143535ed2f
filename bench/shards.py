"""A sharded table beside the same rows under postgres_fdw, on twelve servers on this machine."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np
from psycopg import sql
from rich.table import Table

from bench import datasets, faiss_peers
from bench.harness import Session, console, race, seconds
from bench.mih import as_bit_literals, require_same
from pgsieve.server import Server

SHARDS = 12
COLUMNS = "id bigint, code bit(128)"
DISTANCE = "code <~> %(q)s::varbit"
COUNTED_QUERIES = 100
TIMED_QUERIES = 200


@contextmanager
def shard_servers(session: Session) -> Iterator[list[Server]]:
    """They live beside the benchmark's server, and keep their tables for as long as it does."""
    folder = session.server.folder
    servers = [Server(folder.with_name(f"{folder.name}-shard-{n}")) for n in range(SHARDS)]
    with ExitStack() as cleanup:
        for server in servers:
            cleanup.callback(server.stop)
            server.start({"shared_buffers": "256MB"})
        session.db.execute("CREATE EXTENSION IF NOT EXISTS pgsieve_rdma CASCADE")
        session.db.execute("CREATE EXTENSION IF NOT EXISTS postgres_fdw")
        yield servers


def exists(session: Session, table: str) -> bool:
    return session.fetch("SELECT to_regclass(%s)", [table])[0][0] is not None


def create_sharded(session: Session, table: str, servers: list[Server]) -> None:
    script = f"""CREATE SERVER {table} FOREIGN DATA WRAPPER pgsieve_rdma OPTIONS (shards {{}});
        CREATE USER MAPPING FOR CURRENT_USER SERVER {table};
        CREATE FOREIGN TABLE {table} ({COLUMNS}) SERVER {table} OPTIONS (key 'id', code 'code');
        SELECT pgsieve_create_shards('{table}')"""
    session.db.execute(sql.SQL(script).format(" ".join(server.uri for server in servers)))


def create_peer_server(session: Session, name: str, server: Server, options: str) -> None:
    info = Session(server).db.info
    script = f"""DROP SERVER IF EXISTS {name} CASCADE;
        CREATE SERVER {name} FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host {{}}, port {{}},
            dbname 'postgres', extensions 'vector', parallel_commit 'true', {options});
        CREATE USER MAPPING FOR CURRENT_USER SERVER {name} OPTIONS (user 'postgres')"""
    session.db.execute(sql.SQL(script).format(info.host, str(info.port)))


def as_copy_text(codes: np.ndarray) -> bytes:
    return "".join(f"{n}\t{code}\n" for n, code in enumerate(as_bit_literals(codes))).encode()


def copy_in(session: Session, table: str, text: bytes) -> None:
    with session.db.cursor().copy(f"COPY {table} FROM STDIN") as copy:
        copy.write(text)


def loaded_table(session: Session, servers: list[Server], codes: np.ndarray) -> str:
    """As autovacuum leaves it, here and on the shards."""
    table = f"codes_on_{len(servers)}"
    if not exists(session, table):
        create_sharded(session, table, servers)
    if not session.fetch(f"SELECT id FROM {table} LIMIT 1"):
        copy_in(session, table, as_copy_text(codes))
    if session.fetch("SELECT obj_description(%s::regclass)", [table]) != [("ready",)]:
        session.db.execute("SELECT pgsieve_vacuum_shards(%s)", [table])
        for server in servers:
            Session(server).db.execute(f"VACUUM ANALYZE {table}")
        session.db.execute(f"COMMENT ON FOREIGN TABLE {table} IS 'ready'")
    return table


def nearest(table: str, k: int) -> str:
    return f"SELECT id, {DISTANCE} AS distance FROM {table} ORDER BY distance LIMIT {k}"


def within(table: str, radius: int) -> str:
    return f"SELECT id, {DISTANCE} AS distance FROM {table} WHERE {DISTANCE} <= {radius}"


def mean_work(
    session: Session, query: str, literals: list[str], **settings: object
) -> dict[str, float]:
    """From EXPLAIN ANALYZE in a new session, so the first queries pay for leases and slots."""
    with session.connect() as db:
        for name, value in settings.items():
            db.execute("SELECT set_config(%s, %s, false)", [f"pgsieve_rdma.{name}", str(value)])
        scans = []
        for literal in literals:
            [[[explained]]] = db.execute(f"EXPLAIN (ANALYZE, FORMAT JSON) {query}", {"q": literal})
            scans.append(explained["Plan"].get("Plans", [explained["Plan"]])[0])
    counts = [name for name, value in scans[0].items() if type(value) is int]
    return {name: float(np.mean([scan[name] for scan in scans])) for name in counts} | {
        "Most Round Trips": max(scan["Round Trips"] for scan in scans)
    }


def counts(session: Session) -> None:
    """These do not depend on the machine or on the provider."""
    data = datasets.load("lsh128")
    literals = list(as_bit_literals(data["queries"][:COUNTED_QUERIES]))
    truth = faiss_peers.flat_index(data["base"]).search(data["queries"][:COUNTED_QUERIES], 1000)[0]
    shown = ["Lookups", "Lookups Skipped", "Empty Lookups Sent", "Candidates", "Bytes Read"]
    shown += ["Round Trips", "Most Round Trips"]
    report = Table("shards", "search", *shown, "homes by default", title="lsh128, means")

    def add(count: int, title: str, query: str, **settings: object) -> None:
        work = mean_work(session, query, literals, route="buckets", **settings)
        share = mean_work(session, query, literals)["Searches by Homes"]
        cells = [f"{work[name]:,.0f}" for name in shown]
        report.add_row(*(row := [str(count), title, *cells, "" if settings else f"{share:.0%}"]))
        console.print(" | ".join(row), highlight=False)

    with shard_servers(session) as servers:
        for count in (SHARDS, 2, 6):
            table = loaded_table(session, servers[:count], data["base"])
            with session.connect() as db:
                db.execute("SET pgsieve_rdma.route = buckets")
                for literal, distances in zip(literals[:20], truth, strict=False):
                    found = db.execute(nearest(table, 1000), {"q": literal})
                    require_same([row[1] for row in found], distances)
            add(count, "radius 8", within(table, 8))
            add(count, "k = 10", nearest(table, 10))
            add(count, "k = 1,000", nearest(table, 1000))
        table = loaded_table(session, servers, data["base"])
        add(SHARDS, "k = 1,000, 4 a trip", nearest(table, 1000), lookups_per_round_trip=4)
        memory = "SELECT sum(mirror_bytes)::float8 FROM pgsieve_shard_states(%s)"
        console.print(report, f"Mirrors: {session.fetch(memory, [table])[0][0] / 1e6:,.0f} MB")


def searches(session: Session) -> None:
    """postgres_fdw reads the very same tables and mih indexes, with and without async_capable."""
    data = datasets.load("lsh128")
    literals = list(as_bit_literals(data["queries"][:TIMED_QUERIES]))
    with shard_servers(session) as servers, ExitStack() as cleanup:
        table = loaded_table(session, servers, data["base"])
        peers = {"postgres_fdw": "false", "postgres_fdw, async": "true"}
        for is_async in peers.values():
            for n, server in enumerate(servers):
                name = f"row_{is_async}_{n}"
                options = f"async_capable '{is_async}', fetch_size '10000'"
                create_peer_server(session, name, server, options)
                session.db.execute(
                    f"CREATE FOREIGN TABLE {name} ({COLUMNS}) SERVER {name}"
                    f" OPTIONS (table_name '{table}')"
                )

        def contender(query: str, setting: str) -> partial[list[list[float]]]:
            db = cleanup.enter_context(session.connect())
            db.execute(f"SET {setting}")
            return partial(
                lambda: [
                    sorted(row[1] for row in db.execute(query, {"q": q}, prepare=True, binary=True))
                    for q in literals
                ]
            )

        for title, shape, outer in [
            ("radius 8", partial(within, radius=8), ""),
            ("k = 10", partial(nearest, k=10), " ORDER BY distance LIMIT 10"),
        ]:
            contenders = {
                route: contender(shape(table), f"pgsieve_rdma.route = {route}")
                for route in ("auto", "buckets", "homes")
            }
            for name, is_async in peers.items():
                branches = (f"({shape(f'row_{is_async}_{n}')})" for n in range(SHARDS))
                query = " UNION ALL ".join(branches) + outer
                contenders[name] = contender(query, "plan_cache_mode = force_generic_plan")
            answers = [work() for work in contenders.values()]
            require_same([answer == answers[0] for answer in answers], [True] * len(answers))
            times = {name: t / len(literals) for name, t in race(contenders, rounds=3).items()}
            theirs = {name: times[name] for name in peers}
            session.compare(f"{SHARDS} shards, tcp, {title}", times["auto"], theirs, target=2)
            for route in ("buckets", "homes"):
                session.compare(f"  only by {route}", times[route], theirs)


def load(session: Session) -> None:
    """Both keep a primary key and a mih index on each shard. Our mirrors are loaded throughout."""
    codes = datasets.load("lsh128")["base"]
    text = as_copy_text(codes)
    with shard_servers(session) as servers:
        create_sharded(session, "loading", servers)
        session.db.execute("SELECT pgsieve_vacuum_shards('loading')")
        session.db.execute(f"CREATE TABLE by_row ({COLUMNS}) PARTITION BY HASH (id)")
        for n, server in enumerate(servers):
            Session(server).db.execute(
                f"""DROP TABLE IF EXISTS part_{n};
                CREATE TABLE part_{n} ({COLUMNS}, PRIMARY KEY (id));
                CREATE INDEX ON part_{n} USING mih (code)"""
            )
            create_peer_server(session, f"part_{n}", server, "batch_size '1000'")
            session.db.execute(
                f"""CREATE FOREIGN TABLE part_{n} PARTITION OF by_row
                FOR VALUES WITH (MODULUS {SHARDS}, REMAINDER {n}) SERVER part_{n}"""
            )
        ours, theirs = (seconds(partial(copy_in, session, t, text)) for t in ("loading", "by_row"))
        require_same(session.fetch("SELECT count(*) FROM loading"), [[len(codes)]])
        session.compare(f"{SHARDS} shards, COPY of 1M rows", ours, {"postgres_fdw": theirs}, 1 / 3)
        session.db.execute("SELECT pgsieve_drop_shards('loading')")
        session.db.execute("DROP SERVER loading CASCADE; DROP TABLE by_row")


CASES = [counts, searches, load]
