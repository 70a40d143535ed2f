"""Reading pictures, and showing results on a contact sheet."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

CELL, CAPTION = 200, 20
MOST_ROWS, MOST_COLUMNS = 40, 8


def is_picture(file: Path) -> bool:
    return file.suffix.lower() in Image.registered_extensions()


def open_picture(file: str | Path) -> Image.Image:
    """As a viewer shows it: upright, in 8-bit colour, and on white where it is transparent."""
    with Image.open(file) as stored:
        picture = ImageOps.exif_transpose(stored)
    if picture.mode.startswith("I;16"):  # which convert() would clip
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    white = Image.new("RGBA", picture.size, "white")
    return Image.alpha_composite(white, picture.convert("RGBA")).convert("RGB")


def pictures_in(folder: Path) -> Iterator[tuple[str, Image.Image]]:
    """The full path and the content of each picture at any depth."""
    if not folder.is_dir():
        raise NotADirectoryError(f"{folder} is not a folder")
    for file in sorted(filter(is_picture, folder.resolve().rglob("*"))):
        try:
            yield str(file), open_picture(file)
        except OSError as error:
            print(f"skipped {file}: {error}", file=sys.stderr)


def write_contact_sheet(sheet: Path, rows: Sequence[Sequence[tuple[str, str]]]) -> None:
    """Each cell is a picture's path, and a note to go before its name."""
    rows = [row[:MOST_COLUMNS] for row in rows[:MOST_ROWS]] or [[]]
    size = CELL * max(1, *map(len, rows)), (CELL + CAPTION) * len(rows)
    canvas = Image.new("RGB", size, "white")
    for y, row in enumerate(rows):
        for x, (file, note) in enumerate(row):
            cell = Image.new("RGB", (CELL, CELL + CAPTION), "white")
            cell.paste(ImageOps.pad(open_picture(file), (CELL - 8,) * 2, color="white"), (4, 4))
            ImageDraw.Draw(cell).text((4, CELL), f"{note} {Path(file).name}".strip(), "black")
            canvas.paste(cell, (x * CELL, y * (CELL + CAPTION)))
    canvas.save(sheet)
