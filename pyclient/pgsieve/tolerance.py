"""Chooses the radius and the reach of hyperspheres from examples of the distortion to tolerate."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Tolerance(NamedTuple):
    """The last two arguments of hypersphere(center, radius, reach)."""

    radius: float
    reach: float


def choose_tolerance(
    clean: ArrayLike, distorted: ArrayLike, miss_rate: float = 0.01, *, scale: ArrayLike = 1.0
) -> Tolerance:
    """The tolerance at which a sphere is expected to miss `miss_rate` of its distorted copies.

    `clean` and `distorted` hold one pair of vectors in each row. If some vectors suffer more than
    others, give `scale`, a positive number for each row, and multiply the result by the scale of
    each vector that you store.

    The rate holds for new pairs, whatever their distribution, if they are drawn as these were:
    each of the two limits cuts off a counted number of the pairs (Wald's tolerance regions).
    """
    errors = _scaled_errors(clean, distorted, scale)
    if not 0 < miss_rate < 1:
        raise ValueError(f"miss_rate must lie between 0 and 1, not {miss_rate}")

    # n pairs cut the space into n + 1 parts, and a new pair is equally likely to fall in each.
    parts_missed = math.floor(miss_rate * (len(errors) + 1))
    if parts_missed < 2:
        raise ValueError(
            f"a miss rate of {miss_rate} needs at least {math.ceil(2 / miss_rate)} pairs, "
            f"not {len(errors)}"
        )
    beyond_radius = parts_missed // 2
    beyond_reach = parts_missed - beyond_radius

    distances = np.linalg.norm(errors, axis=1)
    farthest_first = np.argsort(-distances)
    radius = distances[farthest_first[beyond_radius - 1]]
    reach = np.sort(errors[farthest_first[beyond_radius:]].max(axis=1))[-beyond_reach]
    return Tolerance(_round_up_to_real(radius), _round_up_to_real(reach))


def _scaled_errors(clean: ArrayLike, distorted: ArrayLike, scale: ArrayLike) -> NDArray[np.float64]:
    # The server sees float32 coordinates and subtracts them in float64.
    centers, points = (np.asarray(v, np.float32).astype(np.float64) for v in (clean, distorted))
    scales = np.asarray(scale, np.float64)
    if centers.ndim != 2 or centers.shape != points.shape or centers.shape[1] == 0:
        raise ValueError(
            "clean and distorted must both have the shape (pairs, dimensions), "
            f"not {centers.shape} and {points.shape}"
        )
    if not (np.isfinite(centers).all() and np.isfinite(points).all()):
        raise ValueError("clean and distorted must not hold NaN or infinity")
    if scales.shape not in ((), (len(centers),)) or not (np.isfinite(scales) & (scales > 0)).all():
        raise ValueError(
            f"scale must be one positive number, or one for each of {len(centers)} pairs"
        )
    errors: NDArray[np.float64] = np.abs(points - centers) / scales.reshape(-1, 1)
    return errors


def _round_up_to_real(length: float) -> float:
    """The server stores float32. Rounding down would shut out pairs that tie with the limit."""
    nearest = np.float32(length)
    return float(nearest if float(nearest) >= length else np.nextafter(nearest, np.float32(np.inf)))
