"""Large tables, and tables beyond memory: scann beside VectorChord, and each index from disk."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import psutil
from pgvector.psycopg import register_vector

from bench import datasets, disk, mih, passages, rbv, scann_upkeep, spheres
from bench.curves import measure, plot, time_at
from bench.duel import RECALLS, Contender, Duel, check, say
from bench.harness import Session, fastest_of_three, named, show_time
from bench.scann import PLOTS
from bench.tables import ANGLES, EFFORTS, Found, ItemTable, K, recall
from bench.workloads import KINDS, TENANTS, Workload, workload

MILLION = 1_000_000
FIRST_DAY = "2024-01-01"
QUERIES_FROM_DISK = {0.95: 300, 0.99: 100}


@dataclass(frozen=True)
class Streamed(Workload):
    """Queries on `passages`. It has no `base`, so its truth is distances rather than ids."""

    rows: int

    def true_distances(self) -> np.ndarray:
        def search() -> datasets.Arrays:
            return {"distances": passages.nearest_distances(self.rows, self.queries, K)}

        return datasets.stored(f"truth-{self.name}-{self.rows}-{K}", search)["distances"]

    def recall(self, found: Found, truth: np.ndarray) -> float:
        return recall((distances for _, distances in found), truth[: len(found)], 1e-6)


def workloads(rows: int) -> tuple[Streamed, Streamed]:
    """Queries like the rows, and unlike them: the model's own embeddings of single words."""
    queries = passages.queries(datasets.QUERIES).vectors
    like = Streamed("passages", ANGLES, queries[:0], queries, rows)
    return like, replace(like, name="passages-words", queries=datasets.load("words")["queries"])


class Passages(ItemTable):
    """A tenant is a document. Rows were created in order over 1,000 days, and have two tags: one of
    0 to 7, and one of 8 to 135."""

    def __init__(self, session: Session, data: Streamed) -> None:
        super().__init__(session, f"passages_{data.rows}", data.kind)
        self.data = data
        if self.value(f"SELECT to_regclass('{self.schema}.items')") is None:
            self.fill()

    def fill(self) -> None:
        day = f"date '{FIRST_DAY}' + (id * 1000::bigint / {self.data.rows})::int"
        tags = "ARRAY[hashint4(id) & 7, 8 + (hashint4(id) >> 3 & 127)]"
        further = [
            f"created date GENERATED ALWAYS AS ({day}) STORED",
            f"tags int[] GENERATED ALWAYS AS ({tags}) STORED",
        ]
        with self.db.transaction():
            self.create(self.data.queries.shape[1], further=further)
            for number, batch in enumerate(passages.batches(self.data.rows)):
                ids = number * passages.BATCH + np.arange(len(batch.vectors))
                self.client().add(ids, batch.vectors, tenant=batch.documents)
            self.db.execute("ALTER TABLE items ADD PRIMARY KEY (id)")
        self.db.execute("VACUUM (FREEZE, ANALYZE) items")
        self.db.execute("CHECKPOINT")


@dataclass(frozen=True)
class Figures:
    """What is compared between sizes."""

    build: float
    queries: dict[float, float]  # the time at each recall, in memory
    backend_memory: int


def default_setting(duel: Duel, items: Passages, unlike: Streamed) -> None:
    duel.use(items, duel.ours)
    run = partial(items.one_by_one, duel.statement, items.data.queries)
    points = [measure(items.data, duel.truth, run) for _ in range(2)]
    taken = min(point.seconds for point in points)
    found = items.one_by_one(duel.statement, unlike.queries)
    title = f"{duel.title}, the default setting"
    check(f"{title}, recall in {show_time(taken)}", points[0].recall, least=0.95)
    check(f"{title}, unlike queries", unlike.recall(found, unlike.true_distances()), least=0.95)
    check(f"{title}, cost over 0.95's", taken / time_at(duel.ours.curve, 0.95), most=1.3)


def backend_memory(duel: Duel, items: Passages) -> int:
    """The private memory of a backend that has searched at the default setting."""
    duel.use(items, duel.ours)
    items.one_by_one(duel.statement, items.data.queries)
    memory = psutil.Process(items.db.info.backend_pid).memory_info()
    say(f"{duel.title}, a backend's private memory: {(memory.rss - memory.shared) / 1e6:.1f} MB")
    return memory.rss - memory.shared


def cost_from_disk(duel: Duel, items: Passages, contender: Contender, wanted: float) -> disk.Cost:
    duel.use(items, contender)
    items.set(EFFORTS[contender.method][0], contender.effort_for(wanted))
    duel.require_index(items, contender)
    queries = items.data.queries[: QUERIES_FROM_DISK[wanted]]
    fetch = partial(items.session.fetch, duel.statement)
    return disk.measure(items.session, lambda one: fetch([one]), queries)


def from_disk(duel: Duel, items: Passages, io_method: str) -> None:
    look_up = disk.look_up(items.session, "items", items.data.rows)
    say(f"{duel.title}, from disk by {io_method}, a look-up by primary key: {look_up}")
    for wanted in RECALLS:
        work = f"from disk by {io_method}, recall {wanted}"
        able = [one for one in (duel.ours, *duel.peers) if one.reaches(wanted)]
        costs = {one.name: cost_from_disk(duel, items, one, wanted) for one in able}
        for name, cost in costs.items():
            say(f"{duel.title}, {work}, {name}: {cost.describe(look_up)}")
        our = costs.pop(duel.ours.name, disk.Cost(np.inf, np.inf))
        duel.compare(work, our.seconds, {name: one.seconds for name, one in costs.items()}, 2)
        if wanted == 0.95 and items.data.rows == 10 * MILLION:
            check(f"{duel.title}, {work}, pages read", our.pages, most=150)
            check(f"{duel.title}, {work}, in look-ups", our.seconds / look_up.seconds, most=12)


def search_passages(duel: Duel, unlike: Streamed) -> tuple[dict[float, float], int]:
    """Returns our times in memory, and a backend's memory."""
    session, data = duel.session, duel.data
    with session.restarted(**duel.server_settings):
        items = Passages(session, data)
        times = duel.search(items, over_baseline=(1.5, 2))
        default_setting(duel, items, unlike)
        memory = backend_memory(duel, items)
    curves = {one.name: one.curve for one in (duel.ours, *duel.peers)}
    plot(curves, f"{data.rows:,} text embeddings", PLOTS / f"scale-{data.rows}.svg")
    for io_method in disk.io_methods(session):
        with session.restarted(**duel.server_settings, **disk.SETTINGS, io_method=io_method):
            from_disk(duel, Passages(session, data), io_method)
    return times, memory


@cache
def scann_at(session: Session, *, rows: int) -> Figures:
    data, unlike = workloads(rows)
    duel = Duel(session, data, data.true_distances(), f"passages, {rows:,}")
    with session.restarted(**duel.server_settings):
        build_time = duel.build(Passages(session, data), rows)
    return Figures(build_time, *search_passages(duel, unlike))


def passages_inserted(session: Session) -> None:
    data, _ = workloads(MILLION)
    scann_upkeep.grown(session, data, data.true_distances(), MILLION)


def on_stored_set(session: Session, *, of: str) -> None:
    data = workload(of)
    duel = Duel(session, data, data.true_ids(), of)
    with session.restarted(**duel.server_settings):
        items = ItemTable(session, of, data.kind)
        items.fill_once(data.base, TENANTS)
        duel.build(items, len(data.base))
        duel.search(items, over_baseline=(1, 1))


def passages_growth(session: Session) -> None:
    small, large = scann_at(session, rows=MILLION), scann_at(session, rows=10 * MILLION)
    title = "passages, 10M rows over 1M"
    check(f"{title}, build time", large.build / small.build, most=12)
    for wanted, taken in large.queries.items():
        check(f"{title}, query time at recall {wanted}", taken / small.queries[wanted], most=2)
    check(f"{title}, a backend's memory", large.backend_memory / small.backend_memory, most=1)


def exact_from_disk(
    session: Session, title: str, index: str, statement: str, queries: Sequence[object]
) -> None:
    """For an exact index, which is named TABLE_METHOD."""
    table = index.rpartition("_")[0]
    session.db.execute(f"ALTER TABLE {table} ADD PRIMARY KEY (id)")
    rows = session.fetch(f"SELECT count(*) FROM {table}")[0][0]
    sizes = session.fetch("SELECT pg_relation_size(%s), pg_relation_size(%s)", [index, table])[0]

    def ask(query: object) -> object:
        return session.fetch(statement, [query])

    def answers() -> list[object]:
        return [ask(query) for query in queries]

    session.require_index(index, statement, [queries[0]])
    in_memory = answers()
    taken = fastest_of_three(answers) / len(queries)
    with session.restarted(**disk.SETTINGS):
        register_vector(session.db)
        cost = disk.measure(session, ask, queries)
        look_up = disk.look_up(session, table, rows)
        session.require_index(index, statement, [queries[0]])
        if [ask(query) for query in queries[:100]] != in_memory[:100]:
            raise RuntimeError("the answers from disk differ from those in memory")
    say(f"{title}: index {sizes[0] / 1e6:.0f} MB, table {sizes[1] / 1e6:.0f} MB")
    say(f"{title}, in memory: {show_time(taken)}")
    say(f"{title}, from disk, a look-up by primary key: {look_up}")
    say(f"{title}, from disk: {cost.describe(look_up)}")


def mih_from_disk(session: Session) -> None:
    data = datasets.load("lsh128")
    mih.index_codes(session, data["base"])
    literals = list(mih.as_bit_literals(data["queries"]))
    exact_from_disk(session, f"mih, lsh128, k = {mih.K}", "codes_mih", mih.NEAREST_ONE, literals)


def rbv_from_disk(session: Session) -> None:
    audio = spheres.audio()
    rbv.load_and_index(session, "boxed", audio)
    points = np.random.default_rng(11).permutation(audio.queries)  # mixes stored and other music
    exact_from_disk(session, "rbv, audio", "boxed_rbv", rbv.ONE, points)


CASES = [
    named("passages_1m", scann_at, rows=MILLION),
    named("passages_10m", scann_at, rows=10 * MILLION),
    passages_growth,
    passages_inserted,
    scann_upkeep.odd_rows,
    *(named(name, on_stored_set, of=name) for name in KINDS),
    mih_from_disk,
    rbv_from_disk,
]
