"""Creating tables and indexes, and opening existing tables."""

from collections.abc import Iterable, Mapping
from datetime import date, datetime
from decimal import Decimal
from typing import get_args, get_origin
from uuid import UUID

from pgsieve.client import catalog
from pgsieve.client.kinds import (
    COLUMN_NAMES,
    METRICS,
    CodeMetric,
    Codes,
    Kind,
    Spheres,
    VectorMetric,
    Vectors,
)
from pgsieve.client.layout import Layout, find_layout
from pgsieve.client.statements import Atomic, Build, Operation, Statement, quoted, shielded
from pgsieve.errors import InputError

_SQL_TYPES: dict[object, str] = {
    int: "bigint",
    float: "double precision",
    Decimal: "numeric",
    bool: "boolean",
    str: "pg_catalog.text",
    bytes: "pg_catalog.bytea",
    UUID: "pg_catalog.uuid",
    date: "pg_catalog.date",
    datetime: "pg_catalog.timestamptz",
    dict: "pg_catalog.jsonb",
}
_CLASS_PREFIXES = {"int8": "bigint", "varbit": "bit"}


def open_table(
    name: str,
    *,
    schema: str | None = None,
    key: str | None = None,
    column: str | None = None,
    metric: CodeMetric | VectorMetric | None = None,
    bits: int | None = None,
    by_partition: bool = False,
) -> Operation[Layout]:
    """Opens a table, view or foreign table. What its definition settles need not be given.

    `by_partition` sends a LIMIT to each partition, which postgres_fdw would not.
    """
    return find_layout(name, schema, key, column, metric, bits, by_partition)


def create_table(
    name: str,
    kind: Kind,
    *,
    schema: str | None = None,
    key: type = int,
    columns: Mapping[str, object] | None = None,
    filter_columns: Iterable[str] = (),
    index: bool = True,
    exist_ok: bool = False,
) -> Operation[Layout]:
    """Creates a table with the primary key `id`, the searched column, and its index.

    `key` and `columns` give Python types. The index keeps those of `filter_columns`. A large first
    load is faster with index=False and create_index() afterwards.
    """
    if type(kind) not in COLUMN_NAMES:
        raise InputError(f"a table holds Codes(...), Vectors(...) or Spheres(...), not {kind!r}")
    searched, filters = COLUMN_NAMES[type(kind)], _names(filter_columns)
    if filters and not index:
        raise InputError("filter_columns belong to the index. Pass them to create_index() instead.")
    schemas = (yield from catalog.find_extensions()).schemas
    definitions = [
        f"id {_sql_type(key)} PRIMARY KEY",
        f"{searched} {kind.column_type(schemas)} NOT NULL",
        *(f"{quoted(extra)} {_sql_type(wanted)}" for extra, wanted in (columns or {}).items()),
    ]
    layout: Layout

    def create() -> Operation[None]:
        nonlocal layout
        table = f"{'IF NOT EXISTS ' if exist_ok else ''}{quoted(schema, name)}"
        yield Statement(f"CREATE TABLE {table} ({', '.join(definitions)})")
        metric = None if isinstance(kind, Spheres) else kind.metric
        layout = yield from find_layout(name, schema, "id", searched, metric)
        _check_holds(layout, kind)
        for extra in columns or {}:
            layout.column(extra)
        if index and not _own_indexes(layout, layout.relation.indexes, filters):
            yield Statement(_index_definition(layout, filters))

    yield Atomic(create())
    return layout


def create_index(
    layout: Layout,
    *,
    filter_columns: Iterable[str] = (),
    recall: float | None = None,
    concurrently: bool = False,
) -> Operation[str]:
    """Builds the index that suits the column, unless it exists, and returns its name.

    The index keeps `filter_columns`, and tests conditions on them as it searches. `recall` becomes
    the default of a scann index. A concurrent build does not block writers.
    """
    if layout.relation.kind in ("f", "v"):
        raise InputError(
            f"{layout.relation.sql} is a foreign table or a view, which has no index of its own. "
            "Search it as it is."
        )
    option = "" if recall is None else f"(recall = {layout.recall_literal(recall)})"
    filters, table = _names(filter_columns), layout.relation.oid
    definition = _index_definition(layout, filters, concurrently)
    if existing := _own_indexes(layout, (yield from catalog.find_indexes(table)), filters):
        for index in existing if option else []:  # the planner may choose any of them
            yield shielded(Statement(f"ALTER INDEX {index} SET {option}"))
        return existing[0]
    yield shielded(Build(definition + (option and f" WITH {option}")))
    yield shielded(Statement(f"ANALYZE {layout.relation.sql}"))
    return _own_indexes(layout, (yield from catalog.find_indexes(table)), filters)[0]


def _names(columns: Iterable[str]) -> list[str]:
    return [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))


def _sql_type(python_type: object) -> str:
    if get_origin(python_type) is list:
        return f"{_sql_type(get_args(python_type)[0])}[]"
    if python_type not in _SQL_TYPES:
        names = ", ".join(getattr(known, "__name__", "") for known in _SQL_TYPES)
        raise InputError(
            f"the type of a column must be one of {names}, or a list[...] of one; not "
            f"{python_type!r}. For other types, create the table in SQL and open it with table()."
        )
    return _SQL_TYPES[python_type]


def _check_holds(layout: Layout, kind: Kind) -> None:
    """A table that existed already may have been made for something else."""
    searched = layout.searched
    if searched.width != (kind.bits if isinstance(kind, Codes) else kind.dimensions) or (
        isinstance(kind, Vectors) and kind.half != (searched.type.name == "halfvec")
    ):
        raise InputError(
            f"{layout.relation.sql} exists, but holds {searched.type.name} of length "
            f"{searched.width}, not {kind}"
        )


def _operator_class(layout: Layout) -> str | None:
    if layout.method == "rbv":
        return None  # it has only one
    type_name = _CLASS_PREFIXES.get(layout.searched.type.name, layout.searched.type.name)
    return type_name + METRICS[layout.known_metric()].class_suffix


def _own_indexes(layout: Layout, indexes: list[catalog.Index], filters: list[str]) -> list[str]:
    """The names of those that serve every search, and keep at least these filter columns."""
    suffix = "" if layout.method == "rbv" else METRICS[layout.known_metric()].class_suffix
    return [
        index.sql
        for index in indexes
        if (index.column, index.method) == (layout.searched.name, layout.method)
        and index.operator_class.endswith(suffix)
        and not index.is_partial
        and set(filters) <= set(index.filter_columns)
    ]


def _index_definition(layout: Layout, filters: list[str], concurrently: bool = False) -> str:
    if layout.searched.name in filters:
        raise InputError(f'"{layout.searched.name}" is searched, so it cannot be a filter column')
    key = layout.searched.sql
    if operator_class := _operator_class(layout):
        key += f" {layout.extensions.schemas['pgsieve']}.{operator_class}"
    keys = ", ".join([key, *(layout.column(name).sql for name in filters)])
    how = "CONCURRENTLY " if concurrently else ""
    return f"CREATE INDEX {how}ON {layout.relation.sql} USING {layout.method} ({keys})"
