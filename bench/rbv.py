"""The rbv index beside a linear scan in C, pgvector and cube. The scan checks the answers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from pgvector.psycopg import register_vector
from psycopg.adapt import Dumper, PyFormat, Transformer
from psycopg.pq import Format
from rich.table import Table

import pgsieve
from bench import datasets
from bench import spheres as sets
from bench.harness import Session, build_and_watch_memory, console, race, seconds, show_time
from bench.spheres import SphereSet

BATCH = """SELECT q.n - 1, hit.id FROM unnest(%b::vector[]) WITH ORDINALITY q (point, n),
           LATERAL (SELECT id FROM {} WHERE sphere @> q.point {}) hit"""
ONE = "SELECT id FROM boxed WHERE sphere @> %b::vector"
ANY = "SELECT id FROM {} WHERE sphere @> ANY (%b::vector[])"
CREATE_INDEX = "CREATE INDEX {0}_rbv ON {0} USING rbv (sphere)"

SEQUENTIAL = "SELECT id FROM columns WHERE center <-> %b::vector <= radius"
CUBE = """SELECT id FROM cubes, CAST(%b AS vector) point
          WHERE box @> cube((point::real[])[:14]) AND sphere @> point"""
CREATE_PEERS = """
    CREATE EXTENSION IF NOT EXISTS cube;
    CREATE TABLE columns AS SELECT id, center(sphere), radius(sphere) FROM boxed;
    CREATE TABLE cubes AS SELECT id, sphere,
        cube_enlarge(cube((center(sphere)::real[])[:14]), reach(sphere), 14) AS box FROM boxed;
    CREATE INDEX cubes_gist ON cubes USING gist (box);
    ANALYZE columns, cubes"""

POPULAR_ROWS = 5000


@dataclass(frozen=True)
class Encoded:
    """A parameter in binary form. It is made off the clock, as the linear scan's input is."""

    data: bytes


class EncodedDumper(Dumper):
    format = Format.BINARY

    def dump(self, obj: Encoded) -> bytes:
        return obj.data


def encode(session: Session, points: np.ndarray) -> list[Encoded]:
    """The parameters of a query that takes one point, or an array of them."""
    value = points if points.ndim == 1 else list(points)
    return [Encoded(bytes(Transformer(session.db).get_dumper(value, PyFormat.BINARY).dump(value)))]


def load(session: Session, table: str, spheres: SphereSet) -> None:
    register_vector(session.db)
    session.db.adapters.register_dumper(Encoded, EncodedDumper)
    session.db.execute(f"DROP TABLE IF EXISTS {table}")
    session.db.execute(f"CREATE TABLE {table} (id bigint, sphere hypersphere)")
    values = pgsieve.Hypersphere(spheres.centers, spheres.radius, spheres.reach)
    client = pgsieve.connect(session.db, progress=False)
    client.table(table, key="id").add(np.arange(len(spheres.centers)), values)
    session.db.execute(f"VACUUM ANALYZE {table}")


def load_and_index(session: Session, table: str, spheres: SphereSet) -> None:
    load(session, table, spheres)
    taken = seconds(lambda: session.db.execute(CREATE_INDEX.format(table)))
    session.db.execute("CHECKPOINT")
    sizes = "SELECT pg_relation_size(%s) / 1e6, pg_relation_size(%s) / 1e6"
    index, heap = session.fetch(sizes, [f"{table}_rbv", table])[0]
    console.print(
        f"{spheres.name}, {table}: built in {show_time(taken)}; "
        f"index {index:.1f} MB, table {heap:.1f} MB",
        highlight=False,
    )


def require_same(ours: list, theirs: list) -> None:
    if sorted(ours) != sorted(theirs):
        raise RuntimeError("pgsieve and its peer disagree")


def time_each(searches: dict[str, tuple[Callable, list]]) -> dict[str, float]:
    """The time of one call of each search, over its own list of inputs."""

    def run(search: Callable, inputs: list) -> None:
        for one in inputs:
            search(one)

    times = race({name: partial(run, *pair) for name, pair in searches.items()})
    return {name: taken / len(searches[name][1]) for name, taken in times.items()}


def compare_batch(session: Session, table: str, spheres: SphereSet, target: float) -> None:
    query, points = BATCH.format(table, "OFFSET 0"), encode(session, spheres.queries)
    scan = sets.linear_scan(spheres, session.fetch("SELECT pgsieve_kernel()")[0][0])
    session.require_index(f"{table}_rbv", query, points)
    found = session.fetch(query, points)
    require_same(found, [(n, row) for n, q in enumerate(spheres.queries) for row in scan(q)])
    times = time_each(
        {
            "ours": (partial(session.fetch, query), [points] * 3),
            "linear scan": (scan, list(spheres.queries[::10])),
        }
    )
    count = len(spheres.queries)
    work = f"{spheres.name}, {table} ({len(found) / count:.1f} rows), batch"
    session.compare(work, times.pop("ours") / count, times, target)


def compare_one_query(session: Session, spheres: SphereSet) -> None:
    points = [encode(session, query) for query in spheres.queries]
    session.db.execute(CREATE_PEERS)
    session.require_index("boxed_rbv", ONE, points[0])
    session.require_index("cubes_gist", CUBE, points[0])
    for point in points[::100]:
        require_same(session.fetch(ONE, point), session.fetch(CUBE, point))
    times = time_each(
        {
            "ours": (partial(session.fetch, ONE), points),
            "pgvector sequential scan": (partial(session.fetch, SEQUENTIAL), points[::100]),
            "cube with GiST": (partial(session.fetch, CUBE), points[::25]),
        }
    )
    for peer, target in ("pgvector sequential scan", 100), ("cube with GiST", None):
        session.compare(f"{spheres.name}, one query", times["ours"], {peer: times[peer]}, target)
    session.db.execute("DROP TABLE columns, cubes")


def compare_clips(session: Session, table: str, title: str, clips: np.ndarray) -> None:
    together = ANY.format(table)
    singly = f"SELECT DISTINCT id FROM ({BATCH.format(table, 'OFFSET 0')}) hits"
    arrays = [encode(session, clip) for clip in clips]
    session.require_index(f"{table}_rbv", together, arrays[0])
    for array in arrays:
        require_same(session.fetch(together, array), session.fetch(singly, array))
    queries = {"ours": together, "one by one, in a batch": singly}
    times = time_each({name: (partial(session.fetch, q), arrays) for name, q in queries.items()})
    session.compare(f"{title}, {table}, by ANY", times.pop("ours"), times, 2)


def compare_popular(session: Session, spheres: SphereSet) -> None:
    """The rows that queries come from, and others by chance, move to the front of the table."""
    known = spheres.source >= 0
    chance = np.random.default_rng(10).random(len(spheres.centers))
    chance[spheres.source[known]] *= POPULAR_ROWS / len(chance) / 2
    load_and_index(session, "popular", spheres.reordered(np.argsort(chance)))

    pairs = session.fetch(BATCH.format("boxed", "OFFSET 0"), encode(session, spheres.queries))
    matched = [n for n, row in pairs if row == spheres.source[n]]
    points = encode(session, spheres.queries[matched])
    searches = {}
    for table in "popular", "boxed":
        query = BATCH.format(table, "LIMIT 1")
        session.require_index(f"{table}_rbv", query, points)
        require_same([n for n, _ in session.fetch(query, points)], list(range(len(matched))))
        searches[table] = (partial(session.fetch, query), [points] * 5)
    ours, unordered = (taken / len(matched) for taken in time_each(searches).values())
    session.compare(f"{spheres.name}, LIMIT 1, popular first", ours, {"unordered": unordered}, 3)


def compare_all(session: Session, spheres: SphereSet, clips: dict[str, np.ndarray]) -> None:
    load_and_index(session, "plain", spheres.without_reach())
    compare_batch(session, "plain", spheres.without_reach(), target=20)
    load_and_index(session, "boxed", spheres)
    compare_batch(session, "boxed", spheres, target=96)
    for title, traces in clips.items():
        for table in "boxed", "plain":
            compare_clips(session, table, f"{spheres.name}, {title}", traces)
    compare_popular(session, spheres)
    compare_one_query(session, spheres)


def audio(session: Session) -> None:
    spheres = sets.audio()
    clips = {
        "32 traces 12 ms apart": datasets.load("shifts")["queries"],
        "32 traces 370 ms apart": sets.audio_clips(spheres, 200),
    }
    compare_all(session, spheres, clips)


def descriptors(session: Session) -> None:
    spheres = sets.descriptors()
    compare_all(session, spheres, {"32 noisy copies": sets.descriptor_clips(spheres, 200)})


def growth(session: Session) -> None:
    spheres = sets.audio()
    headers = ["rows", "build", "build memory", "index size", "query"]
    table = Table(*headers, title="audio, grown by reflection; maintenance_work_mem 64 MB")
    query = BATCH.format("grown", "OFFSET 0")
    for copies in (1, 3, 10):
        load(session, "grown", spheres.grown(copies))
        taken, memory = build_and_watch_memory(session, CREATE_INDEX.format("grown"))
        session.db.execute("CHECKPOINT")
        size = session.fetch("SELECT pg_relation_size('grown_rbv')")[0][0]
        points = encode(session, spheres.queries)
        session.require_index("grown_rbv", query, points)
        search = race({"ours": partial(session.fetch, query, points)})["ours"]
        table.add_row(
            f"{copies * len(spheres.centers):,}",
            show_time(taken),
            f"{memory / 1e6:.0f} MB",
            f"{size / 1e6:.0f} MB",
            show_time(search / len(spheres.queries)),
        )
    console.print(table)
    session.db.execute("DROP TABLE grown")


CASES = [audio, descriptors, growth]
