"""Reading sound, cutting it into traces, and distorting it.

A trace is the spectrum of three seconds of sound.
"""

from pathlib import Path

import numpy as np
import soundfile
from scipy.fft import rfft
from scipy.signal import resample_poly

RATE = 11025
FRAME = 4096
HOP = FRAME // 2
BANDS = 48
TRACE_FRAMES = 16
TRACE_SAMPLES = FRAME + (TRACE_FRAMES - 1) * HOP


def read_sound(path: Path) -> np.ndarray:
    """Mono samples at RATE."""
    with path.open("rb") as file:
        try:
            channels, rate = soundfile.read(file, dtype="float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            raise ValueError(f"could not read {path}: {error.error_string}") from None
    return np.asarray(resample_poly(channels.mean(axis=1), RATE, rate))


def traces(sound: np.ndarray) -> np.ndarray:
    """One row for every HOP samples: 16 frames of 48 log-spaced band levels."""
    if len(sound) < TRACE_SAMPLES:
        return np.empty((0, BANDS * TRACE_FRAMES), np.float32)
    windows = np.lib.stride_tricks.sliding_window_view
    power = np.abs(rfft(windows(sound, FRAME)[::HOP] * np.hanning(FRAME).astype(np.float32))) ** 2
    bands = np.add.reduceat(power, np.geomspace(40, 1500, BANDS + 1).astype(int), axis=1)[:, :-1]
    rows = windows(np.log(bands + 1e-3), TRACE_FRAMES, axis=0).reshape(-1, BANDS * TRACE_FRAMES)
    return np.asarray(rows - rows.mean(axis=1, keepdims=True))


def is_audible(rows: np.ndarray) -> np.ndarray:
    """Silence has a flat trace, which is the same in every song."""
    return np.asarray(rows.std(axis=1) > 1.0)


def distort(sound: np.ndarray, rng: np.random.Generator, hiss: float) -> np.ndarray:
    """Delays by up to half a hop, tilts the spectrum, compresses, and adds a share of noise."""
    late = np.roll(sound, rng.integers(-HOP // 2, HOP // 2))
    tilted = late + rng.uniform(-0.3, 0.3) * np.roll(late, 1)
    noise = rng.standard_normal(len(sound)) * sound.std() * hiss
    return np.asarray(np.tanh(1.5 * tilted) + noise, np.float32)
