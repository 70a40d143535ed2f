"""Audio fingerprints that survive distortion (after Burges, Platt and Jana).

Oriented PCA keeps the directions in which traces differ most from each other and least from their
own distorted copies.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from examples.sounds import RATE, distort, is_audible, traces
from pgsieve.tolerance import Tolerance, choose_tolerance

DIMENSIONS = 64
PIECE = 15 * RATE  # each is distorted in its own way
FEWEST_PIECES = 40
MOST_PIECES = 600


def training_pairs(
    sounds: Iterable[np.ndarray], rng: np.random.Generator, hiss: float
) -> tuple[np.ndarray, np.ndarray]:
    """Every second audible trace, clean and distorted."""
    clean, heard = [], []
    for sound in sounds:
        audible = is_audible(rows := traces(sound)[::2])
        clean.append(rows[audible])
        heard.append(traces(distort(sound, rng, hiss))[::2][audible])
    return np.concatenate(clean), np.concatenate(heard)


class Projection(NamedTuple):
    """Turns traces into fingerprints, which have unit variance in every dimension."""

    mean: np.ndarray
    axes: np.ndarray

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray((rows - self.mean) @ self.axes)


def learn_projection(clean: np.ndarray, heard: np.ndarray, stride: int = 1) -> Projection:
    sample = clean[::stride]
    noise = np.cov((heard[::stride] - sample).T)
    axes = eigh(np.cov(sample.T), noise + 1e-4 * np.eye(len(noise)))[1][:, : -DIMENSIONS - 1 : -1]
    return Projection(clean.mean(axis=0), (axes / (sample @ axes).std(axis=0)).astype(np.float32))


def spread(prints: np.ndarray) -> np.ndarray:
    """The RMS distance to all other fingerprints. A lonely one can afford a larger sphere."""
    return np.asarray(np.sqrt((prints**2).sum(axis=1) + DIMENSIONS))


def learn(songs: Iterable[np.ndarray]) -> tuple[Projection, Tolerance]:
    """The tolerance is to be multiplied by each fingerprint's spread."""
    rng = np.random.default_rng(0)
    pieces = [song[at : at + PIECE] for song in songs for at in range(0, len(song), PIECE)]
    if len(pieces) < FEWEST_PIECES:
        raise ValueError("the first songs train the model, so they must last ten minutes in all")
    pieces = pieces[:: -(-len(pieces) // MOST_PIECES)]
    project = learn_projection(*training_pairs(pieces, rng, hiss=0.15))

    # The projection has learnt to cancel the distortions that it saw, so measure it on new ones.
    clean, heard = (project(rows) for rows in training_pairs(pieces, rng, hiss=0.15))
    return project, choose_tolerance(clean, heard, miss_rate=0.03, scale=spread(clean))
