"""Groups the copies in a photo collection, then checks each new upload against it.

python -m examples.duplicate_photos scan ~/Pictures
python -m examples.duplicate_photos check upload.jpg
"""

from pathlib import Path

import imagehash
import typer

import pgsieve
from examples.pictures import open_picture, pictures_in, write_contact_sheet
from examples.program import Uri, run

app = typer.Typer(help=__doc__)


def open_photos(db: pgsieve.Database) -> pgsieve.Table:
    return db.create_table("example_photos", pgsieve.Codes(64), key=str, exist_ok=True)


@app.command()
def scan(
    folder: Path, radius: int = 8, sheet: Path = Path("duplicates.png"), uri: Uri = None
) -> None:
    """Makes the folder the collection. Prints each group of copies, and shows them on a sheet."""
    hashes = {path: imagehash.phash(picture) for path, picture in pictures_in(folder)}
    with pgsieve.connect(uri) as db, db.connection.transaction():
        photos = open_photos(db)
        photos.delete(where=[("id", "not in", list(hashes))])
        photos.upsert(list(hashes), list(hashes.values()))
        groups = photos.duplicates(radius)
    for group in groups:
        print(*group, sep="\n", end="\n\n")
    write_contact_sheet(sheet, [[(path, "") for path in group] for group in groups])


@app.command()
def check(upload: Path, radius: int = 8, uri: Uri = None) -> None:
    """Prints the photos that the upload copies, each after the number of bits that differ."""
    with pgsieve.connect(uri) as db:
        hits = open_photos(db).within(imagehash.phash(open_picture(upload)), radius)
    print("\n".join(f"{hit['distance']:.0f} {hit['id']}" for hit in hits) or "new")


if __name__ == "__main__":
    run(app)
