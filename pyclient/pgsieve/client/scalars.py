"""Keys, filter values and extra columns in binary. A value that does not fit is never bent."""

import json
import os
import reprlib
import struct
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import cache, partial
from typing import Any
from uuid import UUID

import numpy as np
import psycopg
from psycopg.pq import Format

from pgsieve.client.batches import Batch, convert_rows
from pgsieve.client.wire import FEW_ROWS, Cells, as_bytes, as_matrix
from pgsieve.errors import InputError

NUMPY_TYPES = {
    "int2": "i2",
    "int4": "i4",
    "int8": "i8",
    "float4": "f4",
    "float8": "f8",
    "bool": "?",
}

_FLOATS = (float, np.floating)


def is_missing(value: object) -> bool:
    """None, or one of the marks that NumPy and pandas use in its place."""
    if isinstance(value, _FLOATS):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def scalar_cells(rows: Batch, type_name: str, oid: int) -> Cells:
    if len(rows) >= FEW_ROWS and (cells := _all_at_once(rows, type_name)) is not None:
        return cells
    if len(rows) == 1 and type(rows[0]) in (int, str):  # most filters
        return convert_rows(rows, _dumper(type_name, oid))
    if isinstance(rows, np.ndarray) and rows.dtype.kind in "Mm":
        rows = rows.astype(f"{rows.dtype.kind}8[us]").tolist()  # nanoseconds would give ints
    dump, keeps_nan = _dumper(type_name, oid), type_name.startswith("float")

    def convert(value: object) -> bytes | None:
        if is_missing(value) and not (keeps_nan and isinstance(value, _FLOATS)):
            return None
        return dump(value.item() if isinstance(value, np.generic) else value)

    return convert_rows(rows, convert)


def _all_at_once(rows: Batch, type_name: str) -> Cells | None:
    """None unless every row is in the usual form for the type."""
    with suppress(ArithmeticError, TypeError, ValueError):
        if type_name in NUMPY_TYPES:
            array, wanted = np.asarray(rows), np.dtype(NUMPY_TYPES[type_name])
            if array.ndim == 1 and _fits(array, wanted):
                with np.errstate(over="raise"):
                    return as_bytes(array, f">{wanted.char}")
        elif type_name == "text":
            return list(map(str.encode, rows))
        elif type_name == "uuid" and set(map(type, rows)) == {UUID}:
            return as_matrix(b"".join([row.int.to_bytes(16) for row in rows]), len(rows))
    return None


def _fits(array: np.ndarray[Any, Any], wanted: np.dtype[Any]) -> bool:
    if array.dtype.kind in "iu" and wanted.kind == "i":
        limits = np.iinfo(wanted)
        return limits.min <= int(array.min()) and int(array.max()) <= limits.max
    return np.can_cast(array.dtype, wanted, "same_kind")


def _integer(size: int, value: object) -> bytes:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)  # as pandas keeps a column that has gaps
    if not isinstance(value, int):
        raise TypeError(f"{reprlib.repr(value)} is not an int")
    if not -(1 << 8 * size - 1) <= value < 1 << 8 * size - 1:
        raise ValueError(f"{value} does not fit a signed integer of {8 * size} bits")
    return value.to_bytes(size, signed=True)


def _real(layout: str, value: Any) -> bytes:
    if isinstance(value, str | bytes):
        raise TypeError(f"{reprlib.repr(value)} is not a number")
    return struct.pack(layout, float(value))


def _boolean(value: object) -> bytes:
    if value not in (True, False):
        raise TypeError(f"{reprlib.repr(value)} is not a bool")
    return bytes([bool(value)])


def _text(value: object) -> bytes:
    if isinstance(value, os.PathLike | UUID):
        value = str(value)
    if not isinstance(value, str):
        raise TypeError(f"{reprlib.repr(value)} is not a str")
    return value.encode()


def _uuid(value: object) -> bytes:
    return (value if isinstance(value, UUID) else UUID(str(value).strip())).bytes


def _json(value: object) -> bytes:
    return json.dumps(value, allow_nan=False, default=lambda array: array.tolist()).encode()


_DUMPERS: dict[str, Callable[[Any], bytes]] = {
    "int2": partial(_integer, 2),
    "int4": partial(_integer, 4),
    "int8": partial(_integer, 8),
    "float4": partial(_real, ">f"),
    "float8": partial(_real, ">d"),
    "bool": _boolean,
    "text": _text,
    "bytea": lambda value: bytes(memoryview(value)),
    "uuid": _uuid,
    "json": _json,
    "jsonb": lambda value: b"\1" + _json(value),
}


@cache
def _dumper(type_name: str, oid: int) -> Callable[[Any], bytes]:
    if type_name in _DUMPERS:
        return _DUMPERS[type_name]
    try:
        dump = psycopg.adapters.get_dumper_by_oid(oid, Format.BINARY)(object).dump
    except psycopg.ProgrammingError:
        raise InputError(f"the client cannot send values of type {type_name}; use SQL") from None

    def convert(value: object) -> bytes:
        try:
            return bytes(dump(Decimal(str(value)) if type_name == "numeric" else value) or b"")
        except (ArithmeticError, AttributeError, TypeError) as error:
            raise TypeError(f"{reprlib.repr(value)} is not a {type_name}: {error}") from error

    return convert
