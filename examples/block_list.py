"""Matches uploads against a block list of 256-bit PDQ hashes.

python -m examples.block_list load blocked.txt
python -m examples.block_list match todays-hashes.csv upload.jpg
"""

import re
import sys
from pathlib import Path

import numpy as np
import pdqhash
import typer

import pgsieve
from examples.pictures import is_picture, open_picture
from examples.program import Uri, run

RADIUS = 31
LEAST_QUALITY = 50  # of 100; the hash of a plainer picture is mostly noise

app = typer.Typer(help=__doc__)


def read_hashes(file: Path) -> dict[str, str]:
    """From FILE:LINE to that line's hex hash. Other fields, headings and comments are ignored."""
    hashes: dict[str, str] = {}
    for number, line in enumerate(file.read_text("utf-8-sig").split("\n"), 1):
        if line.lstrip().startswith("#") or not re.search(r"\w", line):
            continue
        runs = re.findall("[0-9a-f]{16,}", line.lower())
        if len(found := [digits for digits in runs if len(digits) == 64]) == 1:
            hashes[f"{file}:{number}"] = found[0]
        elif runs or hashes:
            raise ValueError(f"{file}:{number} must hold one hash of 64 hex digits: {line!r}")
    if not hashes:
        raise ValueError(f"{file} holds no hash of 64 hex digits")
    return hashes


def hash_picture(file: Path) -> dict[str, np.ndarray]:
    bits, quality = pdqhash.compute(np.asarray(open_picture(file)))
    if quality < LEAST_QUALITY:
        print(f"skipped {file}: it is too plain to match", file=sys.stderr)
        return {}
    return {str(file): bits}


@app.command()
def load(file: Path, uri: Uri = None) -> None:
    """Adds the file's hashes to the block list."""
    hashes = sorted(set(read_hashes(file).values()))
    with pgsieve.connect(uri) as db:
        blocked = db.create_table("example_blocked", pgsieve.Codes(256), key=str, exist_ok=True)
        blocked.upsert(hashes, hashes)
    print(f"loaded {len(hashes)} hashes")


@app.command()
def match(files: list[Path], uri: Uri = None) -> None:
    """Takes pictures and files of hashes. Prints each upload, distance and blocked hash."""
    uploads: dict[str, object] = {}
    for file in files:
        uploads |= hash_picture(file) if is_picture(file) else read_hashes(file)
    with pgsieve.connect(uri) as db:
        hits = db.table("example_blocked").within(list(uploads.values()), RADIUS)
    names = list(uploads)
    for hit in hits:
        print(names[hit["query"]], int(hit["distance"]), hit["id"], sep="\t")


if __name__ == "__main__":
    run(app)
