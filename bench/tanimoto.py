"""Jaccard search in a mih index beside FPSim2. Every answer is checked against FPSim2's."""

from collections.abc import Callable
from functools import partial

import numpy as np
from FPSim2.FPSim2lib import GenericSearch
from FPSim2.io.chem import get_bounds_range

from bench import datasets
from bench.harness import Session, race
from bench.mih import as_bit_literals, load_codes

K = 10
QUERIES = 100
TANIMOTO = 0  # FPSim2's number for the measure
SIMILARITY = "1 - (code <%%> %(query)s::varbit)"
BEST = f"SELECT id, {SIMILARITY} FROM codes ORDER BY code <%%> %(query)s::varbit LIMIT {K}"
ABOVE = f"SELECT id, {SIMILARITY} FROM codes WHERE {SIMILARITY} >= {{}}"


def fpsim_rows(codes: np.ndarray) -> np.ndarray:
    """As FPSim2 keeps fingerprints in memory: the id, the words, and the count of ones."""
    words = np.ascontiguousarray(codes).view(np.uint64)
    counts = np.bitwise_count(words).sum(axis=1)
    return np.column_stack([np.arange(len(codes), dtype=np.uint64), words, counts])


def fpsim_searches(
    base: np.ndarray, queries: np.ndarray, threshold: float, k: int
) -> list[Callable[[], np.ndarray]]:
    """Its search alone. Parsing a query and finding its range of bit counts are not timed."""
    rows = fpsim_rows(base)
    rows = rows[np.argsort(rows[:, -1])]
    counts, starts, sizes = np.unique(rows[:, -1], return_index=True, return_counts=True)
    bins = list(zip(counts, zip(starts, starts + sizes, strict=True), strict=True))

    def search(query: np.ndarray) -> Callable[[], np.ndarray]:
        bounds = get_bounds_range(query, threshold, None, None, bins, "tanimoto") or (0, 0)
        return partial(GenericSearch, query, rows, threshold, k, TANIMOTO, *bounds)

    return [search(query) for query in fpsim_rows(queries)]


def compare(session: Session, title: str, base: np.ndarray, queries: np.ndarray) -> None:
    load_codes(session, base)
    session.db.execute("CREATE INDEX codes_mih ON codes USING mih (code bit_jaccard_ops)")
    session.db.execute("CHECKPOINT")
    parameters = [{"query": literal} for literal in as_bit_literals(queries)]

    # No similarity equals these thresholds, so FPSim2's float32 falls on the same side.
    for work, query, threshold, k in [
        (f"k = {K}", BEST, 0.0, K),
        *((f"similarity {t:.1f}", ABOVE.format(t), t, 0) for t in (0.70001, 0.90001)),
    ]:
        ours = [partial(session.fetch, query, one) for one in parameters]
        theirs = fpsim_searches(base, queries, threshold, k)
        session.require_index("codes_mih", query, parameters[0])
        for our_search, their_search in zip(ours, theirs, strict=True):
            found = sorted(row[1] for row in our_search())
            np.testing.assert_allclose(found, np.sort(their_search()["coeff"]), atol=1e-6)
        times = race(
            {
                side: lambda searches=searches: [search() for search in searches]
                for side, searches in (("ours", ours), ("FPSim2", theirs))
            },
            rounds=3,
        )
        times = {side: taken / len(queries) for side, taken in times.items()}
        session.compare(f"{title}, {work}, one query", times.pop("ours"), times, 2)


def morgan(session: Session) -> None:
    data = datasets.load("morgan")
    base, queries = data["base"], data["queries"][:QUERIES]
    compare(session, "Morgan 2,048, 400K rows", base, queries)

    # RDKit makes a shorter fingerprint by folding.
    base, queries = (codes[:, :128] | codes[:, 128:] for codes in (base, queries))
    compare(session, "Morgan 1,024, 400K rows", base, queries)


def paths(session: Session) -> None:
    data = datasets.load("paths")
    compare(session, "RDKit paths 2,048, 50K rows", data["base"], data["queries"][:QUERIES])


CASES = [morgan, paths]
