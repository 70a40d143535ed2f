"""Adding, upserting and deleting rows. A batch is stored whole or not at all."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from pgsieve.client import wire
from pgsieve.client.batches import Batch, as_ordered_batch, is_batch
from pgsieve.client.columns import Column
from pgsieve.client.filters import Where, conditions
from pgsieve.client.hypersphere import Hypersphere, as_sphere_batch
from pgsieve.client.layout import Layout
from pgsieve.client.searches import where_clause
from pgsieve.client.statements import Atomic, Copy, Operation, Parameters, Progress, Statement
from pgsieve.errors import InputError

# A block is encoded while the server stores the last, and stays in the CPU's cache.
_BLOCK_BYTES = 1 << 19
_INSERTED_ROWS = 1000
_ROWS_WORTH_ANALYZING = 1000

_IS_OUTGROWN = "SELECT oid FROM pg_class WHERE oid = $1::oid AND relkind = 'r' AND reltuples < $2"


@dataclass(frozen=True)
class _Load:
    columns: list[Column]
    batches: list[Batch]
    count: int

    @property
    def names(self) -> str:
        return ", ".join(column.sql for column in self.columns)

    def encode(self, start: int, rows: int) -> list[wire.Cells]:
        return [
            column.encode(batch[start : start + rows], start)
            for column, batch in zip(self.columns, self.batches, strict=True)
        ]


def add(layout: Layout, keys: object, values: object, /, **columns: object) -> Operation[None]:
    """Stores new rows: one key and value, or a batch of each. Keys of None take their default.

    Each extra column gets a batch, or one value for all rows.
    """
    load = _gather(layout, keys, values, columns)
    steps = _copy(layout, load) if layout.relation.accepts_copy else _insert(layout, load, False)
    yield Atomic(_then_analyze(layout, load, steps))


def upsert(layout: Layout, keys: object, values: object, /, **columns: object) -> Operation[None]:
    """As add(), but a row whose key exists has the given columns changed, and keeps its others."""
    if keys is None:
        raise InputError("upsert needs keys")
    load = _gather(layout, keys, values, columns)
    first_rows: dict[bytes | None, int] = {}
    for row, key in enumerate(wire.as_list(layout.key.encode(load.batches[0]))):
        if first_rows.setdefault(key, row) != row:
            raise InputError(f"rows {first_rows[key]} and {row} have the same key")
    yield Atomic(_then_analyze(layout, load, _insert(layout, load, True)))


def delete(layout: Layout, keys: object = None, *, where: Where | None = None) -> Operation[int]:
    """Deletes the rows that have these keys and pass the filter. Returns their number."""
    parameters = Parameters()
    tests = conditions(layout, where, parameters)
    if keys is not None:
        tests += conditions(layout, {layout.key.name: keys}, parameters)
    if not tests:
        raise InputError("delete needs keys or a filter")
    [(count,)] = yield Statement(
        f"DELETE FROM {layout.relation.sql} AS t{where_clause(tests)}", parameters.values
    )
    return int(count)


def _gather(layout: Layout, keys: object, values: object, extras: Mapping[str, object]) -> _Load:
    if keys is not None and not is_batch(keys):
        keys, values = [keys], [values]
        extras = {name: [value] for name, value in extras.items()}
    elif isinstance(values, Hypersphere):
        values = as_sphere_batch(values)
    searched = as_ordered_batch(values, "with several keys, the values")
    given = {layout.key.name: keys} if keys is not None else {}
    given[layout.searched.name] = searched
    if repeated := given.keys() & extras.keys():
        raise InputError(f'"{repeated.pop()}" is given twice')

    count, batches = len(searched), []
    for name, value in (given | dict(extras)).items():
        batch = as_ordered_batch(value, f'"{name}"') if is_batch(value) else _repeat(value, count)
        if len(batch) != count:
            raise InputError(
                f'"{name}" has {len(batch)} values, but "{layout.searched.name}" has {count}'
            )
        batches.append(batch)
    return _Load([layout.column(name) for name in (*given, *extras)], batches, count)


def _repeat(value: object, count: int) -> Batch:
    if isinstance(value, int | float | np.number | np.datetime64):
        return np.full(count, value)
    return [value] * count


def _then_analyze(layout: Layout, load: _Load, steps: Operation[None]) -> Operation[None]:
    """Until autovacuum came, the planner would misjudge filters on a table that has doubled."""
    yield from steps
    filtered = [column.sql for column in load.columns if not column.is_searched]
    if load.count < _ROWS_WORTH_ANALYZING or set(filtered) <= {layout.key.sql}:
        return
    if (yield Statement(_IS_OUTGROWN, [layout.relation.oid, load.count])):
        yield Statement(f"ANALYZE (SKIP_LOCKED) {layout.relation.sql} ({', '.join(filtered)})")


def _copy(layout: Layout, load: _Load) -> Operation[None]:
    def chunks() -> Iterator[bytes | Progress]:
        yield wire.COPY_HEADER
        start, rows = 0, 256
        while start < load.count:
            yield (chunk := wire.copy_rows(load.encode(start, rows)))
            start = min(start + rows, load.count)
            yield Progress("Loading rows", start, load.count)
            rows = max(1, rows * _BLOCK_BYTES // len(chunk))
        yield wire.COPY_TRAILER

    yield Copy(f"COPY {layout.relation.sql} ({load.names}) FROM STDIN (FORMAT binary)", chunks())


def _insert(layout: Layout, load: _Load, replace: bool) -> Operation[None]:
    """For what COPY cannot do: upserts, views and row-level security."""
    for start in range(0, load.count, _INSERTED_ROWS):
        parameters = Parameters()
        values = map(parameters.each, load.columns, load.encode(start, _INSERTED_ROWS))
        rows = f"(SELECT {', '.join(values)} FROM {parameters.batch()}) AS new ({load.names})"
        insert = f"INSERT INTO {layout.relation.sql} ({load.names}) SELECT * FROM {rows}"
        for sql in _upserts(layout, load, rows, insert) if replace else [insert]:
            yield Statement(sql, parameters.values)
        yield Progress("Storing rows", min(start + _INSERTED_ROWS, load.count), load.count)


def _upserts(layout: Layout, load: _Load, rows: str, insert: str) -> list[str]:
    def changes(source: str) -> str:
        return ", ".join(f"{column.sql} = {source}.{column.sql}" for column in load.columns[1:])

    table, key = layout.relation.sql, layout.key.sql
    if any(
        index.column == layout.key.name and index.is_unique and not index.is_partial
        for index in layout.relation.indexes
    ):
        return [f"{insert} ON CONFLICT ({key}) DO UPDATE SET {changes('excluded')}"]
    return [
        f"UPDATE {table} AS t SET {changes('new')} FROM {rows} WHERE t.{key} = new.{key}",
        f"{insert} WHERE NOT EXISTS (SELECT FROM {table} AS t WHERE t.{key} = new.{key})",
    ]
