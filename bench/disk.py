"""Timing queries whose pages must come from the disk, and counting those pages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bench.harness import Session, seconds, show_time

# Direct I/O bypasses the kernel's cache, so only these buffers hold pages.
SETTINGS = {"shared_buffers": "128MB", "debug_io_direct": "data"}


@dataclass(frozen=True)
class Cost:
    """The mean for one query."""

    seconds: float
    pages: float

    def describe(self, look_up: Cost) -> str:
        look_ups = f"{self.seconds / look_up.seconds:,.1f} look-ups by primary key"
        return f"{self}, in the time of {look_ups}"

    def __str__(self) -> str:
        return f"{show_time(self.seconds)}, {self.pages:,.1f} pages read"


def io_methods(session: Session) -> list[str]:
    """The default, and io_uring if the server was built with it."""
    offered = session.fetch("SELECT enumvals FROM pg_settings WHERE name = 'io_method'")[0][0]
    return [method for method in ("worker", "io_uring") if method in offered]


def pages_read(session: Session) -> float:
    session.db.execute("SELECT pg_stat_force_next_flush()")
    return session.fetch(
        """SELECT sum(read_bytes)::float8 / current_setting('block_size')::int FROM pg_stat_io
           WHERE backend_type = 'client backend' AND object = 'relation'"""
    )[0][0]


def measure[T](session: Session, ask: Callable[[T], object], queries: Sequence[T]) -> Cost:
    """A fifth of the queries warm emptied buffers. None is repeated: it would find its pages."""

    def ask_each(some: Sequence[T]) -> None:
        for query in some:
            ask(query)

    warming, timed = queries[: len(queries) // 5], queries[len(queries) // 5 :]
    session.db.execute("CREATE EXTENSION IF NOT EXISTS pg_buffercache SCHEMA public")
    session.db.execute("SELECT pg_buffercache_evict_all()")
    ask_each(warming)
    before = pages_read(session)
    taken = seconds(lambda: ask_each(timed))
    return Cost(taken / len(timed), (pages_read(session) - before) / len(timed))


def look_up(session: Session, table: str, rows: int) -> Cost:
    """Fetching a random row by its id: the yardstick that lets different disks be compared."""
    statement = f"SELECT * FROM {table} WHERE id = %s"
    session.require_index(f"{table}_pkey", statement, [0])
    ids = np.random.default_rng(6).choice(rows, 1000, replace=False).tolist()
    return measure(session, lambda one: session.fetch(statement, [one]), ids)
