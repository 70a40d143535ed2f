"""A peer's best plan for one query: of several sets of indexes and settings, each at the least
effort that reaches a recall."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import psycopg

from bench.contest import HIGHEST_PEER_RECALL
from bench.curves import Point, time_at
from bench.harness import Work, seconds
from bench.tables import ItemTable

# For one pass over the queries. A slow plan gets fewer of them, down to the numbers below.
PASS_SECONDS = 0.3
FEWEST_FOR_TIME = 5
FEWEST_FOR_RECALL = 30

# HNSW goes on until the LIMIT is full, as scann does.
ITERATIVE = {
    "hnsw.iterative_scan": "relaxed_order",
    "hnsw.max_scan_tuples": 10**7,
    "hnsw.scan_mem_multiplier": 32,
}


@dataclass(frozen=True)
class Plan:
    name: str
    indexes: Sequence[str]  # the ends of the names items_*, of those that the planner may see
    settings: dict[str, object] = field(default_factory=dict)
    method: str | None = None  # whose effort is swept. An exact plan has none.


def rows_wanted(usual: int) -> int:
    return int(os.environ.get("PGSIEVE_BENCH_ROWS") or usual)


def use(items: ItemTable, plan: Plan) -> None:
    """Starts a new backend, which has the plan's settings and sees only its indexes."""
    items.db.execute(
        """UPDATE pg_index SET indisvalid = indisprimary OR substr(relname, 7) = ANY (%s)
           FROM pg_class WHERE oid = indexrelid AND relnamespace = %s::regnamespace
                               AND starts_with(relname, 'items_')""",
        [list(plan.indexes), items.schema],
    )
    items.db.close()
    items.connect(**plan.settings)


def server_seconds(items: ItemTable, work: Work) -> float:
    """The backend's time on a CPU."""
    counter = Path(f"/proc/{items.db.info.backend_pid}/schedstat")
    before = int(counter.read_text().split()[0])
    work()
    return (int(counter.read_text().split()[0]) - before) / 1e9


@dataclass(frozen=True)
class Trial[Answers]:
    items: ItemTable
    queries: int
    run: Callable[[int], Answers]  # that many queries, from the first
    recall: Callable[[Answers], float]
    clock: Callable[[Work], float] = seconds

    def glance(self) -> float:
        """A rough time for each query."""
        few = partial(self.run, FEWEST_FOR_TIME)
        return min(self.clock(few), self.clock(few)) / FEWEST_FOR_TIME

    def measure(self, count: int) -> Point:
        recall = self.recall(self.run(count))
        return Point(recall, min(self.clock(partial(self.run, count)) for _ in range(2)) / count)

    def ours(self, plan: Plan) -> Point:
        use(self.items, plan)
        return self.measure(self.queries)

    def peers(self, plans: Iterable[Plan], recall: float) -> dict[str, float]:
        """Each plan's time at that recall. One that falls far behind an earlier one is left out."""
        times: dict[str, float] = {}
        for plan in plans:
            use(self.items, plan)
            best = min(times.values(), default=np.inf)
            if best < np.inf:
                self.items.set("statement_timeout", round(2000 + 20_000 * best))
            with suppress(psycopg.errors.QueryCanceled):
                times[plan.name] = self._time_at(plan, min(recall, HIGHEST_PEER_RECALL), best)
            self.items.set("statement_timeout", 0)
        return {name: taken for name, taken in times.items() if taken < np.inf}

    def _time_at(self, plan: Plan, recall: float, best: float) -> float:
        points: list[Point] = []
        efforts = self.items.efforts(plan.method, slice(0, None, 2)) if plan.method else [None]
        fewest = FEWEST_FOR_RECALL if plan.method else FEWEST_FOR_TIME
        for _ in efforts:
            rough = self.glance()
            if rough > 3 * best or any(point.seconds > best for point in points):
                break
            points.append(self.measure(min(max(int(PASS_SECONDS / rough), fewest), self.queries)))
            if points[-1].recall >= recall:
                return time_at(points, recall)
        return np.inf
