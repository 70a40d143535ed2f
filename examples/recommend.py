"""Recommends items to every user, from a CSV file with a row for each item that a user has seen.

python -m examples.recommend ratings.csv --user userId --item movieId > recommended.csv
"""

import csv
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from scipy.sparse import csr_array
from scipy.sparse.linalg import svds

import pgsieve
from examples.program import Uri, run

FACTORS = 64
USERS_AT_ONCE = 2000

app = typer.Typer()


def read_views(file: Path, user: str, item: str) -> pd.DataFrame:
    """Names stay text, so that 007 and NA are names too."""
    frame = pd.read_csv(file, sep=None, engine="python", dtype=str, na_filter=False,
                        encoding="utf-8-sig", index_col=False)  # fmt: skip
    frame.columns = frame.columns.str.strip().str.lower()
    if not {user.lower(), item.lower()} <= set(frame.columns):
        raise ValueError(f"{file} must start with a heading that has {user!r} and {item!r}")
    views = frame[[user.lower(), item.lower()]].fillna("").map(str.strip)
    return views[(views != "").all(axis=1)].drop_duplicates().set_axis(["user", "item"], axis=1)


def factorize(seen: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Vectors of users and of items. A popular item gets a long one, so they are not normalised."""
    left, weights, right = svds(seen, min(FACTORS, min(seen.shape) - 1), random_state=0)
    return left, right.T * weights


@app.command(help=__doc__)
def recommend(
    file: Path, user: str = "user", item: str = "item", count: int = 100, uri: Uri = None
) -> None:
    views = read_views(file, user, item)
    users, rows = np.unique(views["user"], return_inverse=True)
    items, columns = np.unique(views["item"], return_inverse=True)
    if min(len(users), len(items)) < 2:
        raise ValueError(f"{file} must have at least two users and two items")
    seen = csr_array((np.ones(len(views)), (rows, columns)))
    user_vectors, item_vectors = factorize(seen)
    histories = np.split(seen.indices, seen.indptr[1:-1])

    with pgsieve.connect(uri) as db:
        db.connection.execute("DROP TABLE IF EXISTS example_items")
        kind = pgsieve.Vectors(item_vectors.shape[1], "inner_product")
        table = db.create_table("example_items", kind, index=False)
        table.add(range(len(items)), item_vectors)
        table.create_index()

        output = csv.writer(sys.stdout, lineterminator="\n")
        output.writerow(["user", "item", "score"])
        for start in range(0, len(users), USERS_AT_ONCE):
            batch = slice(start, start + USERS_AT_ONCE)
            unseen = [("id", "not in", pgsieve.Each(histories[batch]))]
            hits = table.nearest(user_vectors[batch], count, where=unseen)
            scores = -hits.distances.round(4)  # the distance is the inner product, negated
            output.writerows(zip(users[batch][hits.queries], items[hits.ids], scores, strict=True))


if __name__ == "__main__":
    run(app)
