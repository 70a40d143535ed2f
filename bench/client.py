"""What the Python client adds to its own SQL, and its loading beside pgvector-python's."""

from collections.abc import Callable, Sequence
from functools import partial
from time import thread_time
from typing import Any

import numpy as np
from pgvector import Bit
from pgvector.psycopg import register_vector

import pgsieve
from bench import datasets
from bench.harness import Rows, Session, console, race, seconds, show_time

K = 10
SEARCHED_ROWS = 100_000
QUERIES = 200
WARM_UP = 10  # five runs until psycopg prepares a statement, and five until its plan is kept

Converter = Callable[[Any], object]


def as_bit(code: np.ndarray) -> Bit:
    return Bit(code.tobytes())


def show_overhead(work: str, times: dict[str, float], target: str) -> None:
    ours, by_hand = (1e6 * times[name] / QUERIES for name in ("client", "by hand"))
    console.print(
        f"{work} | {ours:.1f} µs | psycopg by hand | {by_hand:.1f} µs | "
        f"{ours - by_hand:+.1f} µs, {ours / by_hand - 1:+.0%} | at most {target}",
        highlight=False,
    )


def compare_searches(
    session: Session,
    name: str,
    kind: pgsieve.Codes | pgsieve.Vectors,
    distance: str,
    as_parameter: Converter,
    radius: float,
) -> None:
    """`distance` has {} for the query. By hand, parameters are converted off the clock."""
    data = datasets.load(name)
    base, queries = data["base"][:SEARCHED_ROWS], data["queries"][:QUERIES]
    with session.connect() as connection:
        register_vector(connection)
        connection.execute("DROP TABLE IF EXISTS searched")
        db = pgsieve.connect(connection, progress=False)
        table = db.create_table("searched", kind, columns={"tenant": int}, index=False)
        table.add(range(len(base)), base, tenant=np.arange(len(base)) % 2)
        table.create_index()
        connection.execute("VACUUM searched")
        parameters = [as_parameter(query) for query in queries]

        def fetch(sql: str, *values: object) -> Rows:
            return connection.execute(sql, values, prepare=True, binary=True).fetchall()

        def one_by_one(work: str, sql: str, *values: object, **options: Any) -> None:  # noqa: ANN401
            found = table.nearest(queries[0], K, **options).ids.tolist()
            if found != [row[0] for row in fetch(sql, parameters[0], *values)]:
                raise RuntimeError("the client and the SQL disagree")
            contenders = {
                "client": lambda: [table.nearest(q, K, **options) for q in queries],
                "by hand": lambda: [fetch(sql, q, *values) for q in parameters],
            }
            show_overhead(f"{name}, {work}", race(contenders, 21), "+30 µs")

        select, top = f"SELECT id, {distance} FROM searched", f"ORDER BY 2 LIMIT {K}"
        one_by_one("one query", f"{select} {top}".format("%b"))
        filtered = f"{select} WHERE tenant = %b {top}".format("%b")
        one_by_one("one query, filtered", filtered, 1, where={"tenant": 1})

        for work, sql, search in [
            (f"k = {K}", f"{select} {top}", partial(table.nearest, queries, K)),
            (
                f"radius {radius}",
                f"{select} WHERE {distance} <= {radius}",
                partial(table.within, queries, radius),
            ),
        ]:
            batch = (
                "SELECT n, hit.* FROM unnest(%b) WITH ORDINALITY AS q (query, n), "
                f"LATERAL ({sql.format('query', 'query')}) AS hit"
            )
            for _ in range(WARM_UP):
                search()
                fetch(batch, parameters)
            times = race({"client": search, "by hand": partial(fetch, batch, parameters)}, 21)
            show_overhead(f"{name}, batch, {work}", times, "+10%")


def code_searches(session: Session) -> None:
    compare_searches(session, "lsh128", pgsieve.Codes(128), "code <~> {}", as_bit, 12)


def vector_searches(session: Session) -> None:
    kind = pgsieve.Vectors(384, "inner_product")
    compare_searches(session, "text", kind, "embedding <#> {}", np.asarray, -0.8)


def compare_loading(
    session: Session, work: str, values: Sequence[Any], columns: str, as_parameter: Converter
) -> None:
    """Also shows the least that any client could take: the time to send the finished bytes."""
    copy_in = "COPY loaded FROM STDIN (FORMAT binary)"
    with session.connect() as connection:
        register_vector(connection)
        connection.execute(f"CREATE TABLE loaded ({columns})")
        table = pgsieve.connect(connection, progress=False).table("loaded")
        types = [field.type_code for field in connection.execute("TABLE loaded").description or []]

        def row_by_row() -> None:
            with connection.cursor().copy(copy_in) as copy:
                copy.set_types(types)
                for number, value in enumerate(values):
                    copy.write_row([number, as_parameter(value)])

        row_by_row()
        with connection.cursor().copy("COPY loaded TO STDOUT (FORMAT binary)") as copy:
            encoded = b"".join(copy)

        def send_bytes() -> None:
            with connection.cursor().copy(copy_in) as copy:
                copy.write(memoryview(encoded))

        def timed(load: Callable[[], None]) -> tuple[float, float]:
            connection.execute("TRUNCATE loaded")
            connection.execute("CHECKPOINT")
            start = thread_time()
            return seconds(load), thread_time() - start

        loads = [partial(table.add, range(len(values)), values), row_by_row, send_bytes]
        ours, theirs, floor = np.median([list(map(timed, loads)) for _ in range(5)], axis=0)
        connection.execute("DROP TABLE loaded")
    session.compare(f"load {len(values):,} {work}", ours[0], {"pgvector-python": theirs[0]}, 3)
    console.print(
        f"  finished bytes: {show_time(floor[0])}; {theirs[1] / ours[1]:.1f}× less CPU in Python",
        highlight=False,
    )


def loading(session: Session) -> None:
    codes = datasets.load("lsh128")["base"]
    compare_loading(session, "codes", codes, "id bigint, code bit(128)", as_bit)
    keyed = "id bigint PRIMARY KEY, code bit(128)"
    compare_loading(session, "codes, primary key", codes, keyed, as_bit)
    in_hex = [code.tobytes().hex() for code in codes]
    columns = "id bigint, code bit(128)"
    compare_loading(session, "codes in hex", in_hex, columns, lambda h: Bit(bytes.fromhex(h)))
    for name, rows in ("sift", 200_000), ("text", 100_000):
        vectors = datasets.load(name)["base"][:rows].astype(np.float32)
        columns = f"id bigint, embedding vector({vectors.shape[1]})"
        compare_loading(session, f"× vector({vectors.shape[1]})", vectors, columns, lambda v: v)


CASES = [code_searches, vector_searches, loading]
