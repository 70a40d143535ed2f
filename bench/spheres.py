"""The sets of spheres that bench/rbv.py searches, and the linear scan that it races."""

import ctypes
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from bench import datasets

CLIP_TRACES = 32
SCAN_FLAGS = {
    "avx512": ["-DLANES=16", "-mavx512f", "-mavx512dq", "-mfma"],
    "avx2": ["-DLANES=8", "-mavx2", "-mfma"],
    "neon": ["-DLANES=4"],
    "plain": ["-DLANES=4"],
}


@dataclass(frozen=True)
class SphereSet:
    name: str
    centers: np.ndarray
    radius: np.ndarray
    reach: np.ndarray
    queries: np.ndarray
    source: np.ndarray  # the row that each query is a distorted copy of, or -1

    def without_reach(self) -> Self:
        return replace(self, reach=self.radius)

    def reordered(self, rows: np.ndarray) -> Self:
        source = np.where(self.source < 0, -1, np.argsort(rows)[self.source])
        centers, radius, reach = self.centers[rows], self.radius[rows], self.reach[rows]
        return replace(self, centers=centers, radius=radius, reach=reach, source=source)

    def grown(self, copies: int) -> Self:
        """Each further copy flips the signs of some axes, so that it is like other music."""
        signs = np.random.default_rng(8).choice(np.float32([-1, 1]), (copies, self.dimensions))
        signs[0] = 1
        centers = np.concatenate([self.centers * flips for flips in signs])
        radius, reach = np.tile(self.radius, copies), np.tile(self.reach, copies)
        return replace(self, centers=centers, radius=radius, reach=reach)

    @property
    def dimensions(self) -> int:
        return self.centers.shape[1]


def audio() -> SphereSet:
    data = datasets.load("audio")
    parts = (data[part] for part in ("base", "radius", "reach", "queries", "source"))
    return SphereSet("audio", *parts)


def audio_clips(spheres: SphereSet, count: int) -> np.ndarray:
    """Twelve seconds of a recording: 32 consecutive rows, with the error of a real query added."""
    sources = spheres.source[:count]
    errors = spheres.queries[:count] - spheres.centers[sources]
    starts = np.minimum(sources, len(spheres.centers) - CLIP_TRACES)
    return spheres.centers[starts[:, None] + np.arange(CLIP_TRACES)] + errors[:, None]


def _noisy(centers: np.ndarray, radius: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return centers + rng.standard_normal(centers.shape, np.float32) * radius[..., None] / 13


def descriptors() -> SphereSet:
    """240,000 SIFT descriptors of 128 dimensions, whose radii are log-uniform from 2 to 200."""
    data, rng = datasets.load("sift"), np.random.default_rng(7)
    centers = data["base"][:240_000].astype(np.float32)
    radius = np.float32(2 * 100 ** rng.random(len(centers)))
    known = rng.choice(len(centers), 500, replace=False)
    queries = np.concatenate([_noisy(centers[known], radius[known], rng), data["queries"][:500]])
    source = np.concatenate([known, np.full(500, -1)])
    return SphereSet("descriptors", centers, radius, radius * np.float32(0.3), queries, source)


def descriptor_clips(spheres: SphereSet, count: int) -> np.ndarray:
    """32 independently distorted copies of one descriptor."""
    rows = np.repeat(spheres.source[:count, None], CLIP_TRACES, axis=1)
    return _noisy(spheres.centers[rows], spheres.radius[rows], np.random.default_rng(9))


def _cache_aligned(array: np.ndarray) -> np.ndarray:
    room = np.empty(array.nbytes + 64, np.uint8)
    start = -room.ctypes.data % 64
    aligned = room[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    aligned[:] = array
    return aligned


def linear_scan(spheres: SphereSet, kernel: str) -> Callable[[np.ndarray], list[int]]:
    """A function from a point to the rows that contain it, in the instructions of `kernel`."""
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("linear_scan.c"), f"{folder}/scan.so"
        command = ["cc", "-O3", "-shared", "-fPIC", *SCAN_FLAGS[kernel], source, "-o", library]
        subprocess.run(command, check=True)
        scan = ctypes.CDLL(library).linear_scan
    floats, size = np.ctypeslib.ndpointer(np.float32, flags="C"), ctypes.c_size_t
    scan.argtypes = [floats, floats, floats, size, size, floats, np.ctypeslib.ndpointer(np.int64)]
    scan.restype = size
    centers, found = _cache_aligned(spheres.centers), np.empty(len(spheres.centers), np.int64)

    def search(point: np.ndarray) -> list[int]:
        count = scan(centers, spheres.radius, spheres.reach, *centers.shape, point, found)
        return found[:count].tolist()

    return search
