"""scann beside VectorChord and an earlier pgsieve, with all their indexes on one table.

A copy of the table for each would take 16 GB at ten million rows. PGSIEVE_BASELINE names the
folder that holds the earlier release's pgsieve.so, built for the same server.
"""

import os
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from bench import datasets, vectorchord
from bench.curves import Point, time_at
from bench.harness import Session, console, seconds, show_time
from bench.tables import BUILD_MEMORY, EFFORTS, NEAREST, ItemTable
from bench.workloads import Workload

RECALLS = (0.95, 0.99)

say = partial(console.print, highlight=False, soft_wrap=True)


def check(what: str, figure: float, *, least: float = 0, most: float = np.inf) -> None:
    """Prints a figure whose target is no ratio to a peer."""
    target = f"at least {least:g}" if least else f"at most {most:g}"
    say(f"{what}: {figure:,.3f} | {target}: {'met' if least <= figure <= most else 'MISSED'}")


@dataclass
class Contender:
    name: str
    method: str
    index: str  # the end of its index's name
    settings: dict[str, object] = field(default_factory=dict)
    enough: float = max(RECALLS)  # the recall at which its curve ends
    timed_queries: int = datasets.QUERIES
    curve: list[Point] = field(default_factory=list)  # in memory, at each of its EFFORTS in turn

    def reaches(self, wanted: float) -> bool:
        return any(point.recall >= wanted for point in self.curve)

    def effort_for(self, wanted: float) -> float:
        """Read off the curve as a time is."""
        efforts = EFFORTS[self.method][1]
        pairs = zip(self.curve, efforts, strict=False)
        effort = time_at((Point(point.recall, effort) for point, effort in pairs), wanted)
        return round(effort) if isinstance(efforts[0], int) else effort


class Duel:
    """The contenders that this server has, on the queries of one workload."""

    def __init__(self, session: Session, data: Workload, truth: np.ndarray, title: str) -> None:
        self.session, self.data, self.truth, self.title = session, data, truth, title
        self.statement = NEAREST.sql(data.kind)
        self.ours = Contender("pgsieve", "scann", "scann")
        self.baselines, self.peers = [], []
        if folder := os.environ.get("PGSIEVE_BASELINE"):
            path = {"dynamic_library_path": f"{folder}:$libdir"}
            self.baselines = [Contender("the earlier pgsieve", "scann", "baseline", path)]
        if version := vectorchord.installed_version(session):
            # It probes as many lists for every query, so a few queries give its time.
            self.peers = [
                Contender(
                    f"VectorChord {version}, ε {epsilon}",
                    "vchordrq",
                    "vchordrq",
                    {"vchordrq.epsilon": epsilon},
                    enough,
                    datasets.QUERIES // 5,
                )
                for epsilon, enough in vectorchord.EPSILONS.items()
            ]
        self.server_settings = vectorchord.SERVER_SETTINGS if self.peers else {}

    def use(self, items: ItemTable, contender: Contender) -> None:
        """Starts a new backend, whose planner sees no other contender's index."""
        items.db.close()
        items.connect(**contender.settings)
        hide = """UPDATE pg_index SET indisvalid = indisprimary OR indexrelid = %s::regclass
                  WHERE indrelid = 'items'::regclass"""
        items.db.execute(hide, [f"items_{contender.index}"])

    def require_index(self, items: ItemTable, contender: Contender) -> None:
        query = self.data.queries[0]
        items.session.require_index(f"items_{contender.index}", self.statement, [query])

    def compare(self, work: str, ours: float, peers: dict[str, float], target: float) -> None:
        if peers:
            self.session.compare(f"{self.title}, {work}", ours, peers, target)
        else:
            say(f"{self.title}, {work} | {show_time(ours)}")

    def build(self, items: ItemTable, rows: int) -> float:
        """A kept server remembers the others' indexes and build times."""
        items.db.execute("SELECT count(v) FROM items")  # so the first build finds it cached too
        items.set("maintenance_work_mem", BUILD_MEMORY)
        ours = items.build("scann")
        items.db.execute("CHECKPOINT")
        peers = vectorchord.build_once(items, rows) if self.peers else {}
        for peer, taken in peers.items():
            say(f"{self.title}, build, {peer}: {show_time(taken)}")
        self.compare("build", ours, peers, 2)
        for baseline in self.baselines:
            items.connect(**baseline.settings)
            taken = items.build_once("scann", rows, name=baseline.index)
            self.compare("build", ours, {baseline.name: taken}, 1)
        self.report_sizes(items, rows)
        return ours

    def report_sizes(self, items: ItemTable, rows: int) -> None:
        width = self.data.queries.shape[1]
        for one in (self.ours, *self.baselines, *self.peers[:1]):
            what = f"{self.title}, bits a dimension, {one.name}"
            bits = items.index_bytes(one.index) * 8 / (rows * width)
            if one is self.ours and width >= 384:
                check(what, bits, most=8)
            else:
                say(f"{what}: {bits:.1f}")

    def trace_curve(self, items: ItemTable, contender: Contender) -> None:
        """A point's time is the least so far, so tracing again evens out the machine's moods."""
        self.use(items, contender)
        search = partial(items.one_by_one, self.statement)
        timed = partial(search, self.data.queries[: contender.timed_queries])
        earlier, contender.curve = contender.curve, []
        for step, effort in enumerate(items.efforts(contender.method)):
            self.require_index(items, contender)
            reached = self.data.recall(search(self.data.queries), self.truth)
            taken = min(seconds(timed), seconds(timed)) / contender.timed_queries
            taken = min([taken, *(point.seconds for point in earlier[step : step + 1])])
            contender.curve.append(Point(reached, taken))
            say(f"  {contender.name}, at {effort}: recall {reached:.4f} in {show_time(taken)}")
            if reached >= contender.enough:
                break

    def search(self, items: ItemTable, over_baseline: tuple[float, float]) -> dict[float, float]:
        """Our time at each of RECALLS, in memory. The table is left to our index."""
        for contender in (*self.peers, *[*self.baselines, self.ours] * 2):
            self.trace_curve(items, contender)
        times = {wanted: time_at(self.ours.curve, wanted) for wanted in RECALLS}
        for (wanted, taken), gain in zip(times.items(), over_baseline, strict=True):
            for others, target in ((self.peers, 4), (self.baselines, gain)):
                theirs = {other.name: time_at(other.curve, wanted) for other in others}
                self.compare(f"in memory, recall {wanted}", taken, theirs, target)
        return times
