"""Many shapes of data and ways of asking, each beside pgvector's best plan at equal recall."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from bench.arena import QUERIES, Arena, Distances, Runner, contest
from bench.harness import Session, fastest_of_three, named
from bench.shapes import SHAPES
from bench.tables import CODES, FINGERPRINTS, VECTORS, Kind, Search

USUAL_ROWS = 100_000
MANY_ROWS = 3_000_000


def in_a_join(arena: Arena, search: Search, count: int, on: Session | None = None) -> Distances:
    array_type = "varbit[]" if arena.kind is CODES else "vector[]"
    statement = f"SELECT ARRAY({search.sql(arena.kind, 'q')}) FROM unnest(%s::{array_type}) q"
    texts = [parameter.to_text() for parameter in arena.parameters[:count]]
    return [row[0] for row in (on or arena.session).fetch(statement, [texts])]


def by_two_clients(arena: Arena, search: Search, count: int) -> Distances:
    """Each sends the whole batch, so that the server and not Python is what is shared."""
    with ThreadPoolExecutor(2) as pool:
        return next(
            pool.map(partial(in_a_join, arena, search, count), (arena.session, arena.other))
        )


def through_python() -> Runner:
    tables = {}

    def run(arena: Arena, search: Search, count: int) -> Distances:
        if arena.db not in tables:
            tables[arena.db] = arena.client()
        return [tables[arena.db].nearest(q, search.k).distances for q in arena.queries[:count]]

    return run


def on_new_connections(arena: Arena, search: Search, count: int) -> Distances:
    """The time includes connecting, which is the same for both sides."""
    found = []
    for parameter in arena.parameters[:count]:
        with arena.session.connect(**arena.settings) as db:
            rows = db.execute(search.sql(arena.kind, "%s"), [parameter.to_text()])
            found.append([row[0] for row in rows])
    return found


def shape(session: Session, kind: Kind, name: str) -> None:
    for rows in (1000, USUAL_ROWS):
        contest(Arena(session, kind, name, rows))


def ways(session: Session, kind: Kind) -> None:
    arena = Arena(session, kind, "clustered", USUAL_ROWS)
    contest(arena, "k = 1", Search(1))
    contest(arena, "k = 1,000", Search(1000))
    contest(arena, "filter keeps 10%", Search(where="WHERE tenant < 10"))
    contest(arena, "filter keeps 1%", Search(where="WHERE tenant = 7"))
    contest(arena, "join", run=in_a_join)
    contest(arena, "two clients", run=by_two_clients)
    contest(arena, "new connection", run=on_new_connections)
    contest(arena, "Python client", our_run=through_python())
    if session.fetch("SELECT pgsieve_kernel()") == [("avx512",)]:
        contest(arena, "AVX2 alone", **{"pgsieve.kernel": "avx2"})


def jaccard(session: Session) -> None:
    shape(session, FINGERPRINTS, "clustered")


def compare_condition(arena: Arena, work: str, method: str, ours: str, plain: str) -> None:
    """pgvector answers a condition in full only by a sequential scan, which gets few queries."""

    def ids(condition: str, count: int) -> list[list[tuple[int]]]:
        query = f"SELECT id FROM items WHERE {condition}"
        return [sorted(arena.session.fetch(query, [one])) for one in arena.parameters[:count]]

    def time_of(condition: str, count: int) -> float:
        return fastest_of_three(partial(ids, condition, count)) / count

    arena.use(method)
    found, our_time = ids(ours, 3), time_of(ours, QUERIES if arena.rows < MANY_ROWS else 20)
    arena.use("btree")
    if found != ids(plain, 3):
        raise RuntimeError("an index and a sequential scan disagree")
    peers = {"no vector index": time_of(plain, 3 if arena.rows > 1000 else QUERIES)}
    arena.referee.compare(f"{arena.title}, {work}, recall 1.00", our_time, peers, 1)


def conditions(session: Session, kind: Kind) -> None:
    """The radius is the usual distance of the tenth nearest row."""
    sizes = [(name, rows) for name in SHAPES for rows in (1000, USUAL_ROWS)]
    for name, rows in [*sizes, ("clustered", MANY_ROWS)]:
        arena = Arena(session, kind, name, rows)
        arena.use(kind.method)
        radius = float(np.float32(np.median([row[-1] for row in arena.one_by_one(Search(), 20)])))
        within = f"v {kind.operator} %b <= {radius}"
        compare_condition(arena, "radius", kind.method, within, within)
        if kind is VECTORS:
            sphere = f"hypersphere(v, {radius})"
            arena.db.execute(f"CREATE INDEX spheres ON items USING rbv ({sphere})")
            compare_condition(arena, "radius, by rbv", "rbv", f"{sphere} @> %b", within)
            arena.db.execute("DROP INDEX spheres")


def partitions(session: Session, kind: Kind) -> None:
    contest(Arena(session, kind, "clustered", USUAL_ROWS, parts=16), "16 partitions")


def wide(session: Session, kind: Kind) -> None:
    contest(Arena(session, kind, "clustered", 20_000, width=1536), "TOASTed" * (kind is VECTORS))


def large(session: Session, kind: Kind) -> None:
    """HNSW takes most of an hour to build at this size, so it is left out."""
    arenas = [Arena(session, kind, "clustered", rows) for rows in (MANY_ROWS, USUAL_ROWS)]
    contest(arenas[0])
    contest(arenas[0], "Python client", our_run=through_python())
    with session.restarted(shared_buffers="128MB"):
        for arena in arenas:
            arena.connect()
            contest(arena, "shared_buffers 128 MB")


CASES = [jaccard] + [
    case
    for kind in (CODES, VECTORS)
    for case in (
        *(named(f"{kind.name}_{name}", shape, kind=kind, name=name) for name in SHAPES),
        *(
            named(f"{kind.name}_{r.__name__}", r, kind=kind)
            for r in (ways, conditions, partitions, wide, large)
        ),
    )
]
