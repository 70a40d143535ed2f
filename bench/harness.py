"""Loading tables, timing contenders side by side, and reporting the ratios."""

import statistics
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import psutil
import psycopg
from psycopg.abc import Params
from rich.console import Console
from rich.table import Table

from pgsieve.server import Server

Work = Callable[[], object]
Rows = list[tuple[Any, ...]]

console = Console(width=140)


def seconds(work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def fastest_of_three(work: Work) -> float:
    return min(seconds(work) for _ in range(3))


def race(contenders: Mapping[str, Work], rounds: int = 5) -> dict[str, float]:
    """Each contender's median time. They take turns, after a warm-up, so noise falls on all."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, work in contenders.items():
            times[name].append(seconds(work))
    return {name: statistics.median(taken[1:]) for name, taken in times.items()}


def show_time(time_taken: float) -> str:
    if time_taken >= 0.1:
        return f"{time_taken:,.2f} s"
    return f"{time_taken * 1e6:,.{0 if time_taken >= 1e-4 else 1}f} µs"


@dataclass(frozen=True)
class Comparison:
    work: str
    ours: float
    peer: str
    theirs: float
    target: float | None

    def cells(self) -> list[str]:
        ratio = self.theirs / self.ours
        verdict = ""
        if self.target is not None:
            verdict = f"{self.target:g}× {'met' if ratio >= self.target else 'MISSED'}"
        times = [show_time(self.ours), self.peer, show_time(self.theirs)]
        return [self.work, *times, f"{ratio:.1f}×", verdict]


class Session:
    """One connection to the benchmark's server, which uses one process for each query."""

    def __init__(self, server: Server, **settings: object) -> None:
        self.server = server
        self.db = self.connect(**settings)
        self._comparisons: list[Comparison] = []

    def connect(self, **settings: object) -> psycopg.Connection[tuple[Any, ...]]:
        serial = {"max_parallel_workers_per_gather": 0, "max_parallel_maintenance_workers": 0}
        options = " ".join(f"-c{name}={value}" for name, value in (serial | settings).items())
        return psycopg.connect(self.server.uri, autocommit=True, options=options)

    @contextmanager
    def restarted(self, **settings: str) -> Iterator[None]:
        """Runs the server with these settings for a while. Other connections are lost."""

        def restart(settings: dict[str, str]) -> None:
            self.server.stop()
            self.server.start(settings)
            self.db = self.connect()

        restart(settings)
        try:
            yield
        finally:
            restart({})

    def load(self, table: str, columns: str, rows: Iterable[Sequence[object]]) -> None:
        """Replaces the table, and leaves it vacuumed and checkpointed."""
        self.db.execute(f"DROP TABLE IF EXISTS {table}")
        self.db.execute(f"CREATE TABLE {table} ({columns})")
        with self.db.cursor().copy(f"COPY {table} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
        self.db.execute(f"VACUUM ANALYZE {table}")
        self.db.execute("CHECKPOINT")

    def fetch(self, query: str, parameters: Params | None = None) -> Rows:
        """Runs a prepared query and fetches its rows, which is what every timing of ours covers."""
        return self.db.execute(query, parameters, prepare=True, binary=True).fetchall()

    def require_index(self, index: str, query: str, parameters: Sequence[object] | None) -> None:
        plan = "\n".join(row[0] for row in self.db.execute(f"EXPLAIN {query}", parameters))
        if index not in plan:
            raise RuntimeError(f"the planner did not choose {index}:\n{plan}")

    def compare(
        self, work: str, ours: float, peers: Mapping[str, float], target: float | None = None
    ) -> None:
        """Records our time against the fastest of the peers."""
        peer = min(peers, key=peers.__getitem__)
        self._comparisons.append(Comparison(work, ours, peer, peers[peer], target))
        console.print(" | ".join(self._comparisons[-1].cells()), highlight=False)

    def print_summary(self) -> None:
        kernel = self.fetch("SELECT pgsieve_kernel()")[0][0]
        headers = ["work", "pgsieve", "fastest peer", "its time", "ratio", "target"]
        table = Table(*headers, title=f"One thread, {kernel} kernels, worst first")
        for comparison in sorted(self._comparisons, key=lambda one: one.theirs / one.ours):
            table.add_row(*comparison.cells())
        console.print(table)


def build_and_watch_memory(session: Session, create_index: str) -> tuple[float, int]:
    """Seconds to build the index in a new backend, and that backend's peak private memory."""
    with session.connect() as db:
        db.execute("SET maintenance_work_mem = '64MB'")
        backend, peak = psutil.Process(db.info.backend_pid), 0
        build = threading.Thread(target=db.execute, args=[create_index])

        def watch() -> None:
            nonlocal peak
            build.start()
            while build.is_alive():
                memory = backend.memory_info()
                peak = max(peak, memory.rss - memory.shared)
                build.join(0.01)

        return seconds(watch), peak


Case = Callable[[Session], None]


def named(name: str, run: Callable[..., None], /, **arguments: object) -> Case:
    case = partial(run, **arguments)
    case.__name__ = name
    return case
