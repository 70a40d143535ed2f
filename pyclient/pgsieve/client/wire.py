"""PostgreSQL's binary formats for arrays and COPY, written a column at a time."""

import struct
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

# The binary value of each row: the rows of a matrix, or a list in which None is NULL.
Cells = Bytes | Sequence[bytes | None]

FEW_ROWS = 16  # below this, NumPy costs more than it saves

COPY_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
COPY_TRAILER = b"\xff\xff"

_NULL = b"\xff\xff\xff\xff"
_ARRAY_HEADER = struct.Struct(">iiIii")  # axes, flags, element type, length, first subscript


def as_bytes(numbers: NDArray[np.generic], wire_type: str) -> Bytes:
    """Each row of `numbers` as the bytes of that NumPy type, whatever its order and strides."""
    return numbers.astype(wire_type, order="C").reshape(len(numbers), -1).view(np.uint8)


def side_by_side(rows: int, *parts: bytes | Bytes) -> Bytes:
    """Joins matrices, and bytes that are the same in each row."""
    arrays = [np.frombuffer(part, np.uint8) if isinstance(part, bytes) else part for part in parts]
    joined = np.empty((rows, sum(array.shape[-1] for array in arrays)), np.uint8)
    start = 0
    for array in arrays:
        joined[:, start : start + array.shape[-1]] = array
        start += array.shape[-1]
    return joined


def as_list(cells: Cells) -> Sequence[bytes | None]:
    if isinstance(cells, np.ndarray):
        rows: list[bytes] = np.ascontiguousarray(cells).view(f"V{cells.shape[1]}").ravel().tolist()
        return rows
    return cells


def as_matrix(joined: bytes, rows: int) -> Bytes:
    return np.frombuffer(joined, np.uint8).reshape(rows, -1)


def array_value(element_oid: int, cells: Cells) -> bytes:
    header = _array_header(element_oid, len(cells))
    if len(cells) >= FEW_ROWS:
        return header + _records(b"", [cells])
    return header + b"".join(
        [_NULL if cell is None else len(cell).to_bytes(4) + cell for cell in as_list(cells)]
    )


def array_length(array: bytes) -> int:
    return int(_ARRAY_HEADER.unpack_from(array)[3])


def join_arrays(element_oid: int, arrays: Sequence[bytes | None]) -> bytes:
    present = [array for array in arrays if array]
    header = _array_header(element_oid, sum(map(array_length, present)))
    return b"".join([header, *(array[_ARRAY_HEADER.size :] for array in present)])


def text_array_literal(array: bytes) -> bytes:
    """The binary form of an array of text, in its text form."""
    elements, at = [], _ARRAY_HEADER.size
    while at < len(array):
        length, at = int.from_bytes(array[at : at + 4], signed=True), at + 4
        text = array[at : (at := at + max(length, 0))]
        escaped = text.replace(b"\\", b"\\\\").replace(b'"', b'\\"')
        elements.append(b"NULL" if length < 0 else b'"%b"' % escaped)
    return b"{%b}" % b",".join(elements)


def _array_header(element_oid: int, length: int) -> bytes:
    return _ARRAY_HEADER.pack(1, 0, element_oid, length, 1)


def copy_rows(columns: Sequence[Cells]) -> bytes:
    return _records(len(columns).to_bytes(2), columns)


def _records(start: bytes, columns: Sequence[Cells]) -> bytes:
    """For each row: `start`, then each of its cells after its length."""
    rows = len(columns[0])
    # Everything of fixed width between two ragged columns is laid out by NumPy, as one piece.
    pieces: list[Sequence[Any]] = []
    fixed: list[bytes | Bytes] = [start]
    for cells in columns:
        if isinstance(cells, np.ndarray):
            fixed += [cells.shape[1].to_bytes(4), cells]
        else:
            lengths = np.array([-1 if cell is None else len(cell) for cell in cells])
            pieces.append(as_list(side_by_side(rows, *fixed, as_bytes(lengths, ">i4"))))
            pieces.append([cell or b"" for cell in cells] if lengths.min() < 0 else cells)
            fixed = []
    if not pieces:
        return side_by_side(rows, *fixed).tobytes()
    if fixed:
        pieces.append(as_list(side_by_side(rows, *fixed)))
    return b"".join(chain.from_iterable(zip(*pieces, strict=True)))
