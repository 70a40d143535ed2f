"""Both error rates of examples/identify_song.py, on real music of which half is stored."""

import io
from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np
import soundfile
from pgvector.psycopg import register_vector
from rich.table import Table

import pgsieve
from bench import datasets
from bench.harness import Session, console
from examples import identify_song
from examples.sounds import RATE, distort

CLIP_SAMPLES = 10 * RATE
CLIPS_OF_EACH = 5


def through_mp3(sound: np.ndarray) -> np.ndarray:
    soundfile.write(file := io.BytesIO(), sound, RATE, format="MP3")
    return soundfile.read(io.BytesIO(file.getvalue()), dtype="float32")[0]


def errors(session: Session) -> None:
    rng = np.random.default_rng(11)
    conditions: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "noise 20 dB below the music": partial(distort, rng=rng, hiss=0.1),
        "noise 10 dB below": partial(distort, rng=rng, hiss=0.32),
        "noise 20 dB below, a tenth as loud, MP3": lambda s: through_mp3(distort(s, rng, 0.1) / 10),
    }
    clips = {
        path: [
            sound[at : at + CLIP_SAMPLES].copy()
            for at in rng.integers(len(sound) - CLIP_SAMPLES, size=CLIPS_OF_EACH)
        ]
        for path, sound in datasets.songs()
    }
    stored = list(clips)[::2]
    session.db.execute("DROP TABLE IF EXISTS example_model, example_prints")
    identify_song.store(stored, session.server.uri)

    headers = ["clips of ten seconds", "stored: unknown", "stored: wrong song", "not stored: named"]
    table = Table(*headers, title=f"{len(stored)} of {len(clips)} songs stored")
    with pgsieve.connect(session.server.uri) as db:
        register_vector(db.connection)
        project, _ = identify_song.stored_model(db)
        for condition, hear in conditions.items():
            answers = Counter(
                (path in stored, {path.stem: "right", "unknown": "unknown"}.get(answer, "other"))
                for path, cuts in clips.items()
                for answer in (identify_song.identify(db, project, hear(cut)) for cut in cuts)
            )
            known, others = CLIPS_OF_EACH * len(stored), CLIPS_OF_EACH * (len(clips) - len(stored))
            table.add_row(
                condition,
                f"{answers[True, 'unknown']} of {known}",
                f"{answers[True, 'other']} of {known}",
                f"{others - answers[False, 'unknown']} of {others}",
            )
    console.print(table)


CASES = [errors]
