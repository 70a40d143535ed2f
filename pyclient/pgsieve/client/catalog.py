"""Asks the server about its extensions and about a table. Names come back quoted by the server."""

from dataclasses import dataclass
from typing import NamedTuple

from pgsieve.client.columns import Column, SqlType
from pgsieve.client.statements import Operation, Statement, quoted
from pgsieve.errors import InputError, PgsieveError

_EXTENSIONS = """
SELECT extname::text, extnamespace::regnamespace::text,
       current_setting('client_encoding') = 'UTF8',
       (SELECT oid FROM pg_type WHERE typname = 'vector' AND typnamespace = extnamespace)
FROM pg_extension WHERE extname IN ('pgsieve', 'vector')"""

_RELATION = """
SELECT oid, format('%s.%I', relnamespace::regnamespace, relname),
       relkind::text, row_security_active(oid),
       ARRAY(SELECT ARRAY[option_name, option_value]
             FROM pg_foreign_table, pg_options_to_table(ftoptions) WHERE ftrelid = oid)
FROM pg_class WHERE oid = to_regclass($1) AND relkind IN ('r', 'p', 'f', 'v', 'm')"""

_COLUMNS = """
SELECT attname::text, quote_ident(attname),
       CASE WHEN type.typcategory IN ('S', 'E') THEN 'text' ELSE type.typname::text END, type.oid,
       CASE WHEN type.typnamespace = 'pg_catalog'::regnamespace THEN format_type(type.oid, -1)
            ELSE format('%s.%I', type.typnamespace::regnamespace, type.typname) END,
       type.typnamespace::regnamespace::text, type.oid <> base.oid, NOT attnotnull,
       CASE WHEN type.typname <> 'varbit' THEN nullif(greatest(atttypmod, own.typtypmod), -1) END
FROM pg_attribute
JOIN pg_type own ON own.oid = atttypid
JOIN pg_type base ON base.oid = coalesce(nullif(own.typbasetype, 0), own.oid)
JOIN pg_type type ON type.oid = CASE WHEN base.typcategory = 'A' THEN base.typelem ELSE base.oid END
WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""

_INDEXES = """
SELECT format('%s.%I', relnamespace::regnamespace, relname), attname::text, amname::text,
       opcname::text, indisprimary, indisunique AND indimmediate, indpred IS NOT NULL
FROM pg_index
JOIN pg_class ON pg_class.oid = indexrelid
JOIN pg_am ON pg_am.oid = relam
JOIN pg_opclass ON pg_opclass.oid = indclass[0]
JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
WHERE indrelid = $1::oid AND indnkeyatts = 1 AND indisvalid ORDER BY indexrelid"""

_PARTITIONS = """
SELECT format('%s.%I', relnamespace::regnamespace, relname)
FROM pg_partition_tree($1::oid) JOIN pg_class ON oid = relid WHERE isleaf"""


class Extensions(NamedTuple):
    schemas: dict[str, str]
    vector: SqlType


class Index(NamedTuple):
    """A valid index on one column."""

    sql: str
    column: str
    method: str
    operator_class: str
    is_primary: bool
    is_unique: bool
    is_partial: bool


@dataclass(frozen=True)
class Relation:
    oid: int
    sql: str  # quoted and qualified
    kind: str  # pg_class.relkind
    has_row_security: bool
    options: dict[str, str]  # of a foreign table
    columns: dict[str, Column]
    indexes: list[Index]

    @property
    def accepts_copy(self) -> bool:
        return self.kind != "v" and not self.has_row_security

    def column(self, name: str) -> Column:
        if name not in self.columns:
            raise InputError(
                f"{self.sql} has no column {name!r}. Its columns are {', '.join(self.columns)}."
            )
        return self.columns[name]


def find_extensions() -> Operation[Extensions]:
    rows = yield Statement(_EXTENSIONS)
    if not all(is_utf8 for _, _, is_utf8, _ in rows):
        raise PgsieveError("the client needs a connection whose client_encoding is UTF8")
    schemas = {name: schema for name, schema, _, _ in rows}
    if "pgsieve" not in schemas:
        raise PgsieveError(
            "this database lacks the extension. Run CREATE EXTENSION pgsieve CASCADE."
        )
    [oid] = (oid for name, _, _, oid in rows if name == "vector")
    schema = schemas["vector"]
    return Extensions(schemas, SqlType("vector", oid, f"{schema}.vector", schema))


def find_relation(name: str, schema: str | None) -> Operation[Relation]:
    found = yield Statement(_RELATION, [quoted(schema, name)])
    if not found:
        advice = "Names are taken literally, and a schema goes in schema=."
        raise InputError(f"there is no table {quoted(schema, name)}. {advice}")
    [(oid, sql, kind, has_row_security, options)] = found
    columns = {
        name: Column(name, as_sql, SqlType(*sql_type), is_array, nullable, width)
        for name, as_sql, *sql_type, is_array, nullable, width in (yield Statement(_COLUMNS, [oid]))
    }
    indexes = yield from find_indexes(oid)
    return Relation(oid, sql, kind, has_row_security, dict(options), columns, indexes)


def find_indexes(table: int) -> Operation[list[Index]]:
    return [Index(*row) for row in (yield Statement(_INDEXES, [table]))]


def find_partitions(table: int) -> Operation[list[str]]:
    return [name for (name,) in (yield Statement(_PARTITIONS, [table]))]
