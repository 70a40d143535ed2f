"""Batches of values as users hold them: lists, arrays, pandas columns, tensors and iterators."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from pgsieve.errors import InputError

Batch = Sequence[Any] | NDArray[Any]
Converted = TypeVar("Converted")

_SINGLE_VALUES = (int, str, float, bytes, bytearray, memoryview, np.generic)


class BadRow(ValueError):
    def __init__(self, row: int, cause: object) -> None:
        super().__init__(str(cause))
        self.row = row


def is_batch(value: object) -> bool:
    if type(value) is np.ndarray:
        return value.ndim > 0
    if isinstance(value, _SINGLE_VALUES):
        return False
    return (
        isinstance(value, Iterable)
        and not isinstance(value, Mapping)
        and getattr(value, "ndim", 1) > 0
    )


def as_batch(values: Any) -> Batch:
    """Something that is indexed by position, as a pandas column is not."""
    if type(values) is np.ndarray or isinstance(values, list | tuple):
        return values
    if isinstance(values, range):
        return np.arange(values.start, values.stop, values.step)
    # As plain arrays, these would lose their missing values or their low bits.
    if hasattr(values, "filled") or getattr(values, "hasnans", False):
        return list(values.tolist())
    return np.asarray(values) if hasattr(values, "__array__") else list(values)


def as_ordered_batch(values: object, what: str) -> Batch:
    if isinstance(values, set | frozenset) or not is_batch(values):
        raise InputError(f"{what} must be a list or an array, not a {type(values).__name__}")
    return as_batch(values)


def convert_rows(rows: Iterable[Any], convert: Callable[[Any], Converted]) -> list[Converted]:
    converted = []
    try:
        for row in rows:
            converted.append(convert(row))
    except (ArithmeticError, AttributeError, TypeError, ValueError) as error:
        raise BadRow(len(converted), error) from error
    return converted


def whole_number(value: Any, name: str, least: int = 1) -> int:
    """For the few numbers that are written into SQL."""
    if not isinstance(value, (int, np.integer)) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(operator.index(value))
