"""VectorChord's vchordrq index, tuned as its docs advise ("Indexing", "Partitioning Tuning").

It is used where it is installed in the PostgreSQL that PG_CONFIG names.
"""

from functools import partial

from bench.harness import Session
from bench.tables import ItemTable

SERVER_SETTINGS = {"shared_preload_libraries": "vchord"}

# How cautiously it picks the rows to rescore (1.9 by default), and the recall that each is tried
# up to. A lower value rescores fewer rows, but caps the recall however many lists are probed.
EPSILONS = {1.4: 0.95, 1.9: 0.99}

LARGE = 2_000_000  # rows from which the advice changes


def installed_version(session: Session) -> str | None:
    query = "SELECT max(default_version) FROM pg_available_extensions WHERE name = 'vchord'"
    return session.fetch(query)[0][0]


def options(rows: int, quick: bool, spherical: bool) -> str:
    """On one thread. `quick` trades some search speed for build time."""
    lines = [
        "residual_quantization = true",
        "build.pin = 2",
        "[build.internal]",
        f"lists = [{rows // 500 if rows < LARGE else round(6 * rows**0.5)}]",
        f"spherical_centroids = {str(spherical).lower()}",
        "build_threads = 1",
        *(["kmeans_algorithm.hierarchical = {}", "sampling_factor = 64"] if quick else []),
    ]
    return f"WITH (options = $${'\n'.join(lines)}$$)"


def build_once(items: ItemTable, rows: int) -> dict[str, float]:
    """Builds the index items_vchordrq, and returns the time of each way to build it.

    A large table gets the quick build, as flat k-means would take hours. A smaller one is searched
    with the better partition, and the quick build is timed too.
    """
    items.db.execute("CREATE EXTENSION IF NOT EXISTS vchord SCHEMA public")
    tuned = partial(options, rows, spherical=items.kind.metric != "l2")
    if rows >= LARGE:
        return {"VectorChord, quick": items.build_once("vchordrq", rows, tuned(True))}
    return {
        "VectorChord": items.build_once("vchordrq", rows, tuned(False)),
        "VectorChord, quick": items.build_once("vchordrq", rows, tuned(True), "quick"),
    }
