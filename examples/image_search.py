"""Finds the pictures that show the same thing as a query, even a cropped or rotated one.

As in VertiCut, SIFT features become 128-bit codes, and each code of the query votes for the picture
that has its nearest neighbour.

python -m examples.image_search index ~/Pictures
python -m examples.image_search search detail.jpg
"""

from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import typer
from PIL import Image

import pgsieve
from examples.pictures import open_picture, pictures_in, write_contact_sheet
from examples.program import Uri, run

BITS = 128
RADIUS = 12  # a farther neighbour is mostly chance, and gets no vote
TABLE = f"""
    DROP TABLE IF EXISTS example_features;
    CREATE TABLE example_features (id bigserial, picture text, code bit({BITS}))"""

app = typer.Typer(help=__doc__)


def feature_codes(db: pgsieve.Database, picture: Image.Image) -> np.ndarray:
    picture.thumbnail((1024, 1024))
    _, features = cv2.SIFT.create(1000).detectAndCompute(np.asarray(picture.convert("L")), None)
    if features is None:
        features = np.empty((0, 128))
    # SIFT is never negative. Uncentred, most features would lie on one side of a hyperplane.
    features = np.sqrt(features)
    return db.lsh_encode(features - features.mean(axis=1, keepdims=True), BITS)


@app.command()
def index(folder: Path, uri: Uri = None) -> None:
    """Makes the folder the collection."""
    with pgsieve.connect(uri) as db, db.connection.transaction():
        db.connection.execute(TABLE)
        features = db.table("example_features")
        for path, picture in pictures_in(folder):
            features.add(None, feature_codes(db, picture), picture=path)
        features.create_index()


@app.command()
def search(query: Path, sheet: Path = Path("matches.png"), uri: Uri = None) -> None:
    """Prints the best pictures, each after its votes, and shows them on a sheet."""
    with pgsieve.connect(uri) as db:
        codes = feature_codes(db, open_picture(query))
        hits = db.table("example_features").within(codes, RADIUS, k=1, columns=["picture"])
    best = Counter(hits.columns["picture"]).most_common(5)
    for path, votes in best:
        print(votes, path)
    cells = [(path, f"{votes} votes:") for path, votes in best]
    write_contact_sheet(sheet, [[(str(query), "query:"), *cells]])


if __name__ == "__main__":
    run(app)
