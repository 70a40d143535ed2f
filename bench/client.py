"""What the Python client adds to its own SQL, and its loading beside pgvector-python's."""

from collections.abc import Callable
from functools import partial

import numpy as np
from pgvector import Bit
from pgvector.psycopg import register_vector

import pgsieve
from bench import datasets
from bench.harness import Session, console, race, seconds

K = 10
SEARCHED_ROWS = 100_000


def show_overhead(work: str, times: dict[str, float], queries: int, target: str) -> None:
    ours, by_hand = (1e6 * times[name] / queries for name in ("client", "by hand"))
    console.print(
        f"{work} | {ours:.1f} µs | psycopg by hand | {by_hand:.1f} µs | "
        f"{ours - by_hand:+.1f} µs, {ours / by_hand - 1:+.0%} | at most {target}",
        highlight=False,
    )


def compare_searches(
    session: Session, name: str, kind: object, distance: str, as_parameter: Callable, radius: float
) -> None:
    """`distance` has {} for the query. By hand, parameters are converted off the clock."""
    data = datasets.load(name)
    base, queries = data["base"][:SEARCHED_ROWS], data["queries"]
    with session.connect() as connection:
        register_vector(connection)
        table = pgsieve.connect(connection).create_table(f"client_{name}", kind, index=False)
        table.add(range(len(base)), base)
        table.create_index()
        connection.execute(f"VACUUM client_{name}")
        parameters = [as_parameter(query) for query in queries]

        def fetch(sql: str, parameter: object) -> list:
            return connection.execute(sql, [parameter], prepare=True, binary=True).fetchall()

        select = f"SELECT id, {distance} FROM client_{name}"
        nearest, within = f"{select} ORDER BY 2 LIMIT {K}", f"{select} WHERE {distance} <= {radius}"
        one = nearest.format("%b")
        if [row[0] for row in fetch(one, parameters[0])] != table.nearest(queries[0]).ids.tolist():
            raise RuntimeError("the client and the SQL disagree")
        contenders = {
            "client": lambda: [table.nearest(query, K) for query in queries[:200]],
            "by hand": lambda: [fetch(one, parameter) for parameter in parameters[:200]],
        }
        show_overhead(f"{name}, one query, k = {K}", race(contenders, 21), 200, "+30 µs")

        for work, sql, search in [
            (f"k = {K}", nearest, partial(table.nearest, queries, K)),
            (f"radius {radius}", within, partial(table.within, queries, radius)),
        ]:
            batch = (
                "SELECT n, hit.* FROM unnest(%b) WITH ORDINALITY AS q (query, n), "
                f"LATERAL ({sql.format('query', 'query')}) AS hit"
            )
            times = race({"client": search, "by hand": partial(fetch, batch, parameters)}, 7)
            show_overhead(f"{name}, batch, {work}", times, len(queries), "+10%")


def code_searches(session: Session) -> None:
    as_bit = lambda code: Bit(code.tobytes())  # noqa: E731
    compare_searches(session, "lsh128", pgsieve.Codes(128), "code <~> {}", as_bit, 12)


def vector_searches(session: Session) -> None:
    kind = pgsieve.Vectors(384, "inner_product")
    compare_searches(session, "text", kind, "embedding <#> {}", np.asarray, -0.8)


def compare_loading(
    session: Session, name: str, rows: int, sql_type: str, as_parameter: Callable, key: str
) -> None:
    values = datasets.load(name)["base"][:rows]
    with session.connect() as connection:
        register_vector(connection)
        connection.execute(f"CREATE TABLE loaded (id bigint {key}, value {sql_type})")
        table = pgsieve.connect(connection, progress=False).table("loaded")

        def row_by_row() -> None:
            with connection.cursor().copy("COPY loaded FROM STDIN (FORMAT binary)") as copy:
                copy.set_types(["bigint", sql_type.partition("(")[0]])
                for number, value in enumerate(values):
                    copy.write_row([number, as_parameter(value)])

        def timed(load: Callable[[], None]) -> float:
            connection.execute("TRUNCATE loaded")
            connection.execute("CHECKPOINT")
            return seconds(load)

        by_client = partial(table.add, range(len(values)), values)
        ours, theirs = np.median([(timed(by_client), timed(row_by_row)) for _ in range(3)], axis=0)
        connection.execute("DROP TABLE loaded")
    work = f"load {len(values):,} × {sql_type}{key and ', primary key'}"
    session.compare(work, ours, {"pgvector-python": theirs}, target=3)


def loading(session: Session) -> None:
    for key in ("", "PRIMARY KEY"):
        compare_loading(session, "lsh128", 1_000_000, "bit(128)", lambda c: Bit(c.tobytes()), key)
        compare_loading(session, "sift", 200_000, "vector(128)", lambda vector: vector, key)
        compare_loading(session, "text", 100_000, "vector(384)", lambda vector: vector, key)


CASES = [code_searches, vector_searches, loading]
