"""The mih index beside faiss and pgvector's HNSW. Every answer is checked against faiss's."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from rich.table import Table

from bench import datasets, faiss_peers
from bench.harness import Rows, Session, build_and_watch_memory, console, race, seconds, show_time

K = 10
BATCH = "SELECT q.n, hit.* FROM unnest(%s::varbit[]) WITH ORDINALITY q (code, n), LATERAL ({}) hit"
HITS = "SELECT id, code <~> {query} FROM codes"
NEAREST = f"{HITS} ORDER BY code <~> {{query}} LIMIT {K}"
NEAREST_BATCH = BATCH.format(NEAREST.format(query="q.code"))
NEAREST_ONE = f"SELECT id, code <~> %s::varbit AS distance FROM codes ORDER BY distance LIMIT {K}"
CREATE_INDEX = "CREATE INDEX codes_mih ON codes USING mih (code)"


def within_batch(radius: int) -> str:
    return BATCH.format(f"{HITS} WHERE code <~> {{query}} <= {radius}".format(query="q.code"))


def as_bit_literals(codes: np.ndarray) -> Iterator[str]:
    return ("x" + code.tobytes().hex() for code in codes)


def load_codes(session: Session, codes: np.ndarray) -> None:
    columns = f"id bigint, code bit({codes.shape[1] * 8})"
    session.load("codes", columns, enumerate(as_bit_literals(codes)))


def index_codes(session: Session, codes: np.ndarray) -> None:
    load_codes(session, codes)
    session.db.execute(CREATE_INDEX)
    session.db.execute("CHECKPOINT")


def require_same(ours: object, theirs: object) -> None:
    if not np.array_equal(np.asarray(ours), np.asarray(theirs)):
        raise RuntimeError("pgsieve and faiss disagree")


def one_by_one(session: Session, literals: list[str]) -> Rows:
    return [row for literal in literals for row in session.fetch(NEAREST_ONE, [literal])]


def compare_nearest(
    session: Session, title: str, base: np.ndarray, queries: np.ndarray, target: float | None
) -> None:
    literals = [list(as_bit_literals(queries))]
    ours = partial(session.fetch, NEAREST_BATCH, literals)
    peers = {
        name: partial(search, queries)
        for name, search in faiss_peers.nearest_searches(base, K).items()
    }
    session.require_index("codes_mih", NEAREST_BATCH, literals)
    require_same([row[2] for row in ours()], peers["faiss Flat"]()[0].ravel())
    times = {name: t / len(queries) for name, t in race({"ours": ours, **peers}).items()}
    session.compare(f"{title}, k = {K}, batch", times.pop("ours"), times, target)


def compare_within(
    session: Session,
    title: str,
    base: np.ndarray,
    queries: np.ndarray,
    radius: int,
    target: float | None,
) -> None:
    literals = [list(as_bit_literals(queries))]
    ours = partial(session.fetch, within_batch(radius), literals)
    peer, search = faiss_peers.fastest_range_search(base, radius, queries[:200])
    session.require_index("codes_mih", within_batch(radius), literals)
    ends, _, ids = search(queries)
    numbers = np.repeat(np.arange(1, len(queries) + 1), np.diff(ends.astype(np.int64)))
    require_same(sorted(row[:2] for row in ours()), sorted(zip(numbers, ids, strict=True)))
    times = race({"ours": ours, peer: partial(search, queries)})
    session.compare(
        f"{title}, radius {radius} ({len(ids) / len(queries):.0f} rows), batch",
        times["ours"] / len(queries),
        {peer: times[peer] / len(queries)},
        target,
    )


def lsh128(session: Session) -> None:
    data = datasets.load("lsh128")
    index_codes(session, data["base"])
    compare_nearest(session, "lsh128", data["base"], data["queries"], target=4)
    for radius in (8, 16):
        compare_within(session, "lsh128", data["base"], data["queries"], radius, target=4)


def hnsw(session: Session) -> None:
    data = datasets.load("lsh128")
    base, queries = data["base"][:250_000], data["queries"]
    literals = list(as_bit_literals(queries))
    truth = faiss_peers.flat_index(base).search(queries, K)[0]
    load_codes(session, base)

    def build_ours() -> float:
        session.db.execute("DROP INDEX IF EXISTS codes_mih")
        return seconds(lambda: session.db.execute(CREATE_INDEX))

    our_build = float(np.median([build_ours() for _ in range(5)]))
    session.require_index("codes_mih", NEAREST_ONE, literals[:1])
    require_same([row[1] for row in one_by_one(session, literals)], truth.ravel())

    # The peer gets a copy of the table, under the same name in a schema of its own.
    peer = Session(session.server)
    peer.db.execute("CREATE SCHEMA peer CREATE TABLE codes (); SET search_path = peer, public")
    load_codes(peer, base)
    create = "CREATE INDEX codes_hnsw ON codes USING hnsw (code bit_hamming_ops)"
    their_build = seconds(lambda: peer.db.execute(create))
    session.compare("lsh128, 250K rows, build", our_build, {"pgvector HNSW": their_build}, 100)

    for effort in (10, 15, 20, 30, 40, 50, 60, 80, 100, 125, 150, 200, 300, 400, 600, 1000):
        peer.db.execute(f"SET hnsw.ef_search = {effort}")
        found = np.array([row[1] for row in one_by_one(peer, literals)]).reshape(-1, K)
        recall = (found <= truth[:, -1:]).mean()  # any row as near as the true tenth counts
        if recall >= 0.99:
            break
    peer.require_index("codes_hnsw", NEAREST_ONE, literals[:1])
    times = race(
        {side: partial(one_by_one, s, literals) for side, s in (("ours", session), ("peer", peer))}
    )
    session.compare(
        f"lsh128, 250K rows, k = {K}, one query",
        times["ours"] / len(literals),
        {f"pgvector HNSW, recall {recall:.3f}": times["peer"] / len(literals)},
        4,
    )
    peer.db.execute("DROP SCHEMA peer CASCADE")
    peer.db.close()


def uniform(session: Session) -> None:
    rng = np.random.default_rng(3)
    base, queries = (rng.integers(256, size=(n, 32), dtype=np.uint8) for n in (1_000_000, 200))
    index_codes(session, base)
    literals = list(as_bit_literals(queries))
    searches = faiss_peers.nearest_searches(base, K)
    session.require_index("codes_mih", NEAREST_ONE, literals[:1])
    truth = searches["faiss Flat"](queries)[0].ravel()
    require_same([row[1] for row in one_by_one(session, literals)], truth)

    def singly(search: faiss_peers.Search) -> object:
        return [search(query[None]) for query in queries]

    peers = {name: partial(singly, search) for name, search in searches.items()}
    times = race({"ours": partial(one_by_one, session, literals), **peers})
    times = {name: taken / len(queries) for name, taken in times.items()}
    session.compare(f"uniform 256 bits, k = {K}, one query", times.pop("ours"), times, 1.5)


def pairs(session: Session) -> None:
    base = datasets.load("lsh64")["base"]
    session.load("codes", "id bigint, code bigint", enumerate(base.view(">i8")[:, 0].tolist()))
    session.db.execute(CREATE_INDEX)
    query = "SELECT a.id, b.id FROM codes a JOIN codes b ON a.code <~> b.code <= 4 AND a.id < b.id"
    session.require_index("codes_mih", query, None)
    peer, search = faiss_peers.fastest_range_search(base, 4, base[:2000])
    answers: dict[str, np.ndarray] = {}

    def theirs() -> None:
        ends, _, right = search(base)
        left = np.repeat(np.arange(len(base)), np.diff(ends.astype(np.int64)))
        answers[peer] = (left * len(base) + right)[left < right]

    rows: Rows = []
    ours = seconds(lambda: rows.extend(session.fetch(query)))
    times = {peer: seconds(theirs)}
    require_same(np.sort(np.array(rows) @ [len(base), 1]), np.sort(answers[peer]))
    session.compare(f"lsh64, all {len(rows):,} pairs within 4 bits", ours, times, 2)


def perturbed(codes: np.ndarray, copies: int) -> np.ndarray:
    """The codes, followed by copies in which each bit is flipped with a chance of one in eight."""
    rng = np.random.default_rng(4)

    def flips() -> np.ndarray:
        return np.bitwise_and.reduce(rng.integers(256, size=(3, *codes.shape), dtype=np.uint8))

    return np.concatenate([codes, *(codes ^ flips() for _ in range(copies - 1))])


def growth(session: Session) -> None:
    data = datasets.load("lsh128")
    literals = [list(as_bit_literals(data["queries"]))]
    searches = {
        f"k = {K}": NEAREST_BATCH,
        "radius 8": within_batch(8),
        "radius 16": within_batch(16),
    }
    headers = ["rows", "build", "build memory", "index size", *searches]
    table = Table(*headers, title="lsh128, grown by perturbation; maintenance_work_mem 64 MB")
    for copies in (1, 3, 10):
        load_codes(session, perturbed(data["base"], copies))
        build_time, memory = build_and_watch_memory(session, CREATE_INDEX)
        session.db.execute("CHECKPOINT")
        size = session.fetch("SELECT pg_relation_size('codes_mih')")[0][0]
        session.require_index("codes_mih", NEAREST_BATCH, literals)
        times = race(
            {name: partial(session.fetch, sql, literals) for name, sql in searches.items()}
        )
        each = [show_time(taken / len(literals[0])) for taken in times.values()]
        table.add_row(
            f"{copies}M", show_time(build_time), f"{memory >> 20} MB", f"{size >> 20} MB", *each
        )
    console.print(table)


def early_stop(session: Session) -> None:
    """What pgsieve.candidate_factor saves and costs. Any row as near as the true last counts."""
    data = datasets.load("lsh128")
    index_codes(session, data["base"])
    queries = data["queries"][:200]
    literals = [list(as_bit_literals(queries))]
    truth = faiss_peers.flat_index(data["base"]).search(queries, 1000)[0]
    work = "SELECT probes / searches, (candidates + scanned) / searches FROM pgsieve_last_scan()"
    table = Table("k", "factor", "recall", "lookups", "codes compared", "time", title="lsh128")
    for k in (K, 1000):
        query = NEAREST_BATCH.replace(f"LIMIT {K}", f"LIMIT {k}")
        for factor in (0, 20, 200):
            session.db.execute(f"SET pgsieve.candidate_factor = {factor}")
            found = np.array([row[2] for row in session.fetch(query, literals)]).reshape(-1, k)
            recall = (found <= truth[:, k - 1 : k]).mean()
            counts = [f"{count:,}" for count in session.fetch(work)[0]]
            taken = race({"ours": partial(session.fetch, query, literals)})["ours"] / len(queries)
            table.add_row(str(k), str(factor), f"{recall:.2f}", *counts, show_time(taken))
    session.db.execute("RESET pgsieve.candidate_factor")
    console.print(table)


CASES = [lsh128, early_stop, hnsw, uniform, pairs, growth]
