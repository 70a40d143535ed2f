"""Searches for one query or a batch, each as one statement."""

import math
from collections.abc import Sequence
from numbers import Real
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgsieve.client.batches import whole_number
from pgsieve.client.filters import Where, conditions
from pgsieve.client.layout import Layout
from pgsieve.client.results import Hits
from pgsieve.client.statements import Operation, Parameters, Rows, Statement
from pgsieve.errors import InputError


def nearest(
    layout: Layout,
    queries: object,
    k: int = 10,
    *,
    where: Where | None = None,
    columns: Sequence[str] = (),
) -> Operation[Hits]:
    """The k nearest rows to one query, or to each of a batch. Approximate for vectors."""
    return _search(layout, queries, whole_number(k, "k", 0), where, columns)


def within(
    layout: Layout,
    queries: object,
    radius: float,
    *,
    k: int | None = None,
    where: Where | None = None,
    columns: Sequence[str] = (),
) -> Operation[Hits]:
    """Every row at a distance of `radius` or less, exactly; or only the k nearest of them."""
    limit = None if k is None else whole_number(k, "k", 0)
    return _search(layout, queries, limit, where, columns, radius=radius_literal(radius))


def containing(
    layout: Layout,
    points: object,
    *,
    k: int | None = None,
    where: Where | None = None,
    columns: Sequence[str] = (),
) -> Operation[Hits]:
    """Every sphere that contains the point, exactly; or only the k with the nearest centers."""
    if layout.method != "rbv":
        raise InputError(f'"{layout.searched.name}" holds no hyperspheres. Use within().')
    limit = None if k is None else whole_number(k, "k", 0)
    return _search(layout, points, limit, where, columns, contains=True)


def radius_literal(radius: object) -> str:
    """The radius and k are written as numbers, so that a prepared plan knows their cost."""
    if not isinstance(radius, int | float | Real) or not math.isfinite(radius):
        raise InputError(f"the radius must be one finite number, not {radius!r}")
    return repr(float(radius)).removesuffix(".0")


def where_clause(tests: Sequence[str]) -> str:
    return f" WHERE {' AND '.join(tests)}" if tests else ""


def field(rows: Rows, place: int) -> list[Any]:
    return list(map(itemgetter(place), rows))


def numbers(rows: Rows, place: int, dtype: type) -> NDArray[Any]:
    return np.fromiter(map(itemgetter(place), rows), dtype, len(rows))


def _search(
    layout: Layout,
    queries: object,
    k: int | None,
    where: Where | None,
    names: Sequence[str],
    radius: str | None = None,
    contains: bool = False,
) -> Operation[Hits]:
    cells = layout.query.encode(layout.query.as_batch(queries), what="query")
    extras = [layout.column(name) for name in ([names] if isinstance(names, str) else names)]
    parameters = Parameters()
    tests = conditions(layout, where, parameters, len(cells))
    is_batch = len(cells) != 1 or parameters.is_batch
    query = (parameters.each if is_batch else parameters.only)(layout.query, cells)

    searched = f"t.{layout.searched.sql}"
    distance = f"{searched} {layout.distance_operator} {query}"
    if radius is not None:
        tests.append(f"{distance} <= {radius}")
    elif contains:
        tests.append(f"{searched} {layout.operator('pgsieve', '@>')} {query}")
    elif layout.searched.nullable:
        tests.append(f"{searched} IS NOT NULL")

    outputs = ", ".join([layout.key.selected, distance, *[extra.selected for extra in extras]])
    sql = _select(layout, outputs, where_clause(tests), k)
    if is_batch:
        sql = f"SELECT hit.*, batch.number - 1\nFROM {parameters.batch()},\nLATERAL ({sql}) AS hit"
    statement = Statement(sql, parameters.values)
    rows = yield statement

    hits = Hits(
        numbers(rows, -1, np.int64) if is_batch else np.zeros(len(rows), np.int64),
        layout.key.decode(field(rows, 0)),
        numbers(rows, 1, np.float64),
        {extra.name: extra.decode(field(rows, n)) for n, extra in enumerate(extras, 2)},
        len(cells),
        statement,
    )
    return hits.in_order() if k is None and len(rows) > 1 else hits


def _select(layout: Layout, outputs: str, where: str, k: int | None) -> str:
    """The second output is the distance."""
    if k is None:
        return f"SELECT {outputs} FROM {layout.relation.sql} AS t{where}"
    top = f" ORDER BY 2 LIMIT {k}"
    branches = [f"SELECT {outputs} FROM {source} AS t{where}{top}" for source in layout.sources]
    if len(branches) == 1:
        return branches[0]
    return "\nUNION ALL ".join(f"({branch})" for branch in branches) + top
