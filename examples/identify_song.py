"""Names the song that a noisy clip was cut from, or says "unknown".

python -m examples.identify_song store music/*.ogg
python -m examples.identify_song name clip.wav
"""

from pathlib import Path

import numpy as np
import typer
from pgvector.psycopg import register_vector

import pgsieve
from examples import fingerprints, sounds
from examples.program import Uri, run
from pgsieve.tolerance import Tolerance

MODEL = "CREATE TABLE IF NOT EXISTS example_model (mean real[], axes real[], limits real[])"

# The traces of a true match agree on where in the song the clip starts. Chance matches do not.
VOTE = """SELECT song FROM example_prints, unnest(matching_points(sphere, %(clip)b)) AS trace
          WHERE sphere @> ANY (%(clip)b) GROUP BY song, position - trace
          HAVING count(*) >= 5 ORDER BY count(*) DESC, song LIMIT 1"""

app = typer.Typer(help=__doc__)


def stored_model(db: pgsieve.Database) -> tuple[fingerprints.Projection, Tolerance] | None:
    db.connection.execute(MODEL)
    row = db.connection.execute("TABLE example_model", binary=True).fetchone()
    if row is None:
        return None
    mean, axes = (np.array(part, np.float32) for part in row[:2])
    return fingerprints.Projection(mean, axes), Tolerance(*row[2])


@app.command()
def store(files: list[Path], uri: Uri = None) -> None:
    """Adds songs, named after their files. The first call also learns the model from them."""
    with pgsieve.connect(uri) as db, db.connection.transaction():
        if not (model := stored_model(db)):
            model = fingerprints.learn(map(sounds.read_sound, files[:: len(files) // 100 + 1]))
            parts = [np.asarray(part).tolist() for part in (*model[0], model[1])]
            db.connection.execute("INSERT INTO example_model VALUES (%s, %s, %s)", parts)
        project, (radius, reach) = model
        kind, columns = pgsieve.Spheres(fingerprints.DIMENSIONS), {"song": str, "position": int}
        table = db.create_table("example_prints", kind, key=str, columns=columns, exist_ok=True)
        for file in files:
            traces = sounds.traces(sounds.read_sound(file))
            positions = 2 * np.flatnonzero(sounds.is_audible(traces[::2]))
            spread = fingerprints.spread(prints := project(traces[positions]))
            spheres = pgsieve.Hypersphere(prints, radius * spread, reach * spread)
            keys = [f"{file.resolve()}:{at}" for at in positions]
            table.upsert(keys, spheres, song=file.stem, position=positions)


def identify(db: pgsieve.Database, project: fingerprints.Projection, sound: np.ndarray) -> str:
    if len(sound) < 6 * sounds.RATE:
        raise ValueError("the clip must last six seconds or more")
    clip = list(project(sounds.traces(sound)))
    winner = db.connection.execute(VOTE, {"clip": clip}).fetchone()
    return winner[0] if winner else "unknown"


@app.command()
def name(clip: Path, uri: Uri = None) -> None:
    """Prints the name of the song that the clip comes from. Ten seconds are enough."""
    with pgsieve.connect(uri) as db:
        if not (model := stored_model(db)):
            raise ValueError("no song is stored yet")
        register_vector(db.connection)
        print(identify(db, model[0], sounds.read_sound(clip)))


if __name__ == "__main__":
    run(app)
