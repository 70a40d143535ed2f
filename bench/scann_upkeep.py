"""scann as a table grows by inserts, and on data with odd rows."""

import statistics
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from bench import passages
from bench.curves import measure
from bench.duel import check, say
from bench.harness import Session, race, seconds, show_time
from bench.tables import NEAREST, PRODUCTS, VECTORS, ItemTable, Kind
from bench.workloads import Workload, workload

ROWS_IN_INSERT = 100


def grown(session: Session, data: Workload, truth: np.ndarray, rows: int) -> None:
    """Autovacuum is off, so one VACUUM at the end merges all that inserts leave."""
    items = ItemTable(session, "grown", data.kind, maintenance_work_mem="64MB")
    items.create(data.queries.shape[1], layout="WITH (autovacuum_enabled = off)")
    items.build("scann")
    table, times = items.client(), []
    for batch in passages.batches(rows):
        for vectors in np.split(batch.vectors, len(batch.vectors) // ROWS_IN_INSERT):
            ids = len(times) * ROWS_IN_INSERT + np.arange(ROWS_IN_INSERT)
            times.append(seconds(partial(table.add, ids, vectors)))
    median = statistics.median(times)
    title = f"passages, grown to {rows:,}"
    check(f"{title}, slowest insert over {show_time(median)}", max(times) / median, most=50)

    def state(after: str) -> tuple[float, int]:
        taken = seconds(lambda: items.db.execute(after))
        items.db.execute("CHECKPOINT")
        search = partial(items.one_by_one, NEAREST.sql(data.kind), data.queries)
        points = [measure(data, truth, search) for _ in range(3)]
        best = min(point.seconds for point in points)
        say(
            f"{title}, {after} in {taken:.1f} s: recall {points[0].recall:.3f} in {show_time(best)}"
        )
        return best, items.index_bytes("scann")

    state("ANALYZE items")
    merged = state("VACUUM items")
    items.set("maintenance_work_mem", "2GB")
    fresh = state("REINDEX INDEX items_scann")
    check(f"{title} and vacuumed, query time over a fresh build's", merged[0] / fresh[0], most=1.3)
    check(f"{title} and vacuumed, size over a fresh build's", merged[1] / fresh[1], most=2)
    items.db.execute("DROP SCHEMA grown CASCADE")


type Distortion = Callable[[np.ndarray, np.ndarray], None]  # of the rows and the queries, in place


def one_long_row(rows: np.ndarray, queries: np.ndarray) -> None:
    rows[7] *= 1e10


def shifted(rows: np.ndarray, queries: np.ndarray) -> None:
    shift = 200 * rows.std() * np.random.default_rng(1).standard_normal(rows.shape[1])
    rows += shift
    queries += shift


def equal_rows(rows: np.ndarray, queries: np.ndarray, length: float) -> None:
    """Two rows in five are one vector, and the queries lie near it."""
    rows[np.arange(len(rows)) % 5 < 2] = length * rows[0]
    queries[:] = rows[0] + queries / 4


ODD_DATA: dict[str, tuple[Kind, Distortion]] = {
    "one row 1e10 times as long": (PRODUCTS, one_long_row),
    "shifted by 200 times the spread": (VECTORS, shifted),
    "40% one vector": (VECTORS, partial(equal_rows, length=1)),
    "40% zero": (VECTORS, partial(equal_rows, length=0)),
}


def odd_rows(session: Session) -> None:
    """Each on 50,000 rows of `text`, beside the same rows as they were, at the default setting."""

    def indexed(schema: str, data: Workload) -> Callable[[], object]:
        items = ItemTable(session, schema, data.kind)
        items.db.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE")
        items.fill_once(data.base, 1)
        items.build("scann")
        statement = NEAREST.sql(data.kind)
        items.session.require_index("items_scann", statement, [data.queries[0]])
        return partial(items.one_by_one, statement, data.queries)

    text = workload("text")
    for name, (kind, distort) in ODD_DATA.items():
        clean = Workload("clean", kind, text.base[:50_000], text.queries[:300])
        odd = replace(clean, base=clean.base.copy(), queries=clean.queries.copy())
        distort(odd.base, odd.queries)
        runs = {"clean": indexed("clean_rows", clean), "odd": indexed("odd_rows", odd)}
        truth = odd.scores(odd.queries.astype(float), odd.base.astype(float)).argsort()[:, :10]
        check(f"{name}, recall", odd.recall(runs["odd"](), truth), least=0.94)
        times = race(runs)
        check(f"{name}, time over the clean data's", times["odd"] / times["clean"], most=1.5)
