"""`passages` with every index that could serve a filter on its tenant, its date or its tags."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from bench import datasets, passages, vectorchord
from bench.duel import say
from bench.harness import Session, show_time
from bench.plans import ITERATIVE, Plan, rows_wanted, use
from bench.scale import MILLION, Passages, Streamed
from bench.tables import ANGLES, BUILD_MEMORY, Found, K
from pgsieve.build.objects import digest

QUERIES = 200
TENANT_ROWS = (100, 4000, 50_000, 300_000)  # fewer in proportion, below a million rows
OWN_INDEX_ROWS = 2000  # from which a peer gets a partial index for a tenant
MOST_HNSW_ROWS = 2 * MILLION  # beyond which its graph outgrows BUILD_MEMORY

FILTER_COLUMNS = "tenant, created, tags"
ORDINARY_INDEXES = {"tenant": "btree (tenant)", "created": "btree (created)", "tags": "gin (tags)"}
OURS = Plan("pgsieve", ["filtered"])
SORTING = Plan("B-tree or GIN, and a sort", list(ORDINARY_INDEXES))


class Filtered(Passages):
    def __init__(self, session: Session, rows: int, afresh: bool) -> None:
        queries = passages.queries(QUERIES).vectors
        super().__init__(session, Streamed("passages", ANGLES, queries[:0], queries, rows))
        self.report, self.rows, self.title = session, rows, f"passages, {rows:,}"
        self.has_vectorchord = bool(vectorchord.installed_version(session))
        self.set("maintenance_work_mem", BUILD_MEMORY)
        for name, definition in ORDINARY_INDEXES.items():
            self.db.execute(f"CREATE INDEX IF NOT EXISTS items_{name} ON items USING {definition}")
        if afresh or self.value("SELECT to_regclass('items_filtered')") is None:
            self.build_ours()
        use(self, SORTING)

    def build_ours(self) -> None:
        taken = self.build("scann", name="filtered", columns=FILTER_COLUMNS)
        self.db.execute("CHECKPOINT")
        megabytes = self.index_bytes("filtered") / 1e6
        say(f"{self.title}, with filter columns: {megabytes:,.0f} MB in {show_time(taken)}")

    def tenants(self, table: str = "items") -> dict[int, int]:
        """Those whose sizes come nearest to TENANT_ROWS, with their sizes."""
        sizes = dict(
            self.session.fetch(f"SELECT tenant, count(*) FROM {table} GROUP BY 1 ORDER BY 1")
        )
        scale = min(sum(sizes.values()) / MILLION, 1)
        wanted = (max(rows * scale, TENANT_ROWS[0]) for rows in TENANT_ROWS)
        chosen = [min(sizes, key=lambda one: abs(np.log(sizes[one] / rows))) for rows in wanted]
        return {tenant: sizes[tenant] for tenant in chosen}

    def true_distances(self, conditions: list[str]) -> dict[str, np.ndarray]:
        """By NumPy, among the rows that the server finds for each condition."""

        def passing(condition: str) -> np.ndarray:
            ids = self.value(f"SELECT array_agg(id) FROM items WHERE {condition}")
            return np.isin(np.arange(self.rows), ids or [])

        def search() -> datasets.Arrays:
            use(self, SORTING)
            masks = {condition: passing(condition) for condition in conditions}
            best = dict.fromkeys(conditions, np.empty((QUERIES, 0), np.float32))
            for number, batch in enumerate(passages.batches(self.rows)):
                distances = 1 - self.data.queries @ batch.vectors.T
                for condition, mask in masks.items():
                    among = mask[number * passages.BATCH :][: len(batch.vectors)]
                    both = np.hstack([best[condition], distances[:, among]])
                    best[condition] = np.partition(both, K)[:, :K] if both.shape[1] > K else both
            return {condition: np.sort(nearest) for condition, nearest in best.items()}

        return datasets.stored(f"truth-filters-{digest(self.rows, QUERIES, conditions)}", search)

    def ask(self, statement: str, count: int = QUERIES) -> Found:
        return self.one_by_one(statement, self.data.queries[:count])

    def peer_plans(self, rows: int, suffix: str = "", where: str = "") -> list[Plan]:
        """On the whole table or, with `where`, on a part. Builds the indexes that are missing."""
        plans, forced = [], {"enable_sort": "off"}
        if self.has_vectorchord:
            self.db.execute("CREATE EXTENSION IF NOT EXISTS vchord SCHEMA public")
            options = vectorchord.options(rows, rows >= vectorchord.LARGE, spherical=True)
            self.build_once("vchordrq", rows, f"{options} {where}", f"vchordrq{suffix}")
            plans += [
                Plan(
                    f"VectorChord, ε {epsilon}, {'partial' if where else f'prefilter {prefilter}'}",
                    [f"vchordrq{suffix}"],
                    {"vchordrq.epsilon": epsilon, "vchordrq.prefilter": prefilter, **forced},
                    "vchordrq",
                )
                for prefilter in (["off"] if where else ["on", "off"])
                for epsilon in vectorchord.EPSILONS
            ]
        if where or (rows <= MOST_HNSW_ROWS and os.environ.get("PGSIEVE_BENCH_WITHOUT") != "hnsw"):
            self.build_once("hnsw", rows, where, f"hnsw{suffix}")
            name = "HNSW, partial" if where else "HNSW, iterative"
            plans.append(Plan(name, [f"hnsw{suffix}"], ITERATIVE | forced, "hnsw"))
        return plans

    def tenant_plans(self, tenant: int, rows: int) -> list[Plan]:
        if rows < OWN_INDEX_ROWS:
            return []
        return self.peer_plans(rows, f"_{tenant}", f"WHERE tenant = {tenant}")


@contextmanager
def filtered(session: Session, rows: int | None = None, afresh: bool = False) -> Iterator[Filtered]:
    settings = vectorchord.SERVER_SETTINGS if vectorchord.installed_version(session) else {}
    with session.restarted(**settings):
        yield Filtered(session, rows or rows_wanted(MILLION), afresh)
