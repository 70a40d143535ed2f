"""Applications' queries, as they are written."""

from functools import partial

import numpy as np
from rich.table import Table

from bench import scann_peers
from bench.harness import Session, console, race, show_time
from bench.tables import Found
from bench.workloads import Items, workload

QUERIES = 100
WORDS = "SELECT id, rank() OVER (ORDER BY id) AS place FROM items WHERE id < 20"
FUSED = f"""SELECT id FROM ({{}}) m FULL JOIN ({WORDS}) w USING (id)
    ORDER BY coalesce(1.0 / (60 + m.place), 0) + coalesce(1.0 / (61 + w.place), 0) DESC
    LIMIT 10"""

# Each is the body of a function of q.
SHAPES = {
    "threshold and LIMIT": (
        "SELECT id FROM items WHERE (v <#> q) * -1 > 0.6 ORDER BY v <#> q LIMIT 10"
    ),
    "ORDER BY distance, id": "SELECT id FROM items ORDER BY v <#> q, id LIMIT 10",
    "hybrid, with rank()": FUSED.format(
        "SELECT id, rank() OVER (ORDER BY v <#> q) place FROM items ORDER BY v <#> q LIMIT 20"
    ),
    "binary_quantize, 40 re-ranked": """SELECT id FROM (
        SELECT id, v FROM items
        ORDER BY binary_quantize(v)::bit(384) <~> binary_quantize(q) LIMIT 40
    ) rough ORDER BY v <#> q LIMIT 10""",
}

# Where the true answer is not the query's own at a recall of 1.
TRUTHS = {"binary_quantize, 40 re-ranked": "SELECT id FROM items ORDER BY v <#> q LIMIT 10"}


def define(items: Items, name: str, body: str) -> partial[Found]:
    items.db.execute(
        f"""CREATE OR REPLACE FUNCTION {name}(q vector) RETURNS SETOF int STABLE LANGUAGE plpgsql
            AS $$ BEGIN RETURN QUERY {body}; END $$"""
    )
    return partial(items.one_by_one, f"SELECT * FROM {name}(%b)", items.data.queries[:QUERIES])


def shapes(session: Session) -> None:
    """Both sides have their default settings."""
    data = workload("text")
    ours, hnsw = Items(session, data, "scann"), scann_peers.pgvector(session, data, "hnsw")
    ours.build("scann")
    for items, method in ((ours, "mih"), (hnsw, "hnsw")):
        key = "(binary_quantize(v)::bit(384)) bit_hamming_ops"
        items.db.execute(f"CREATE INDEX IF NOT EXISTS items_bits ON items USING {method} ({key})")

    table = Table("shape", "HNSW", "pgsieve", title="Time, and recall")
    for shape, written in SHAPES.items():
        calls = {"HNSW": define(hnsw, "written", written), "ours": define(ours, "written", written)}
        ours.set("pgsieve.recall", 1)
        truth = [columns[0] for columns in define(ours, "truth", TRUTHS.get(shape, written))()]
        ours.db.execute("RESET pgsieve.recall")
        cells = []
        for name, taken in race(calls, rounds=3).items():
            found = [columns[0] for columns in calls[name]()]
            hits = np.concatenate([*map(np.isin, truth, found, strict=True)])
            cells.append(f"{show_time(taken / QUERIES)}, {hits.mean():.3f}")
        table.add_row(shape, *cells)
    console.print(table)
