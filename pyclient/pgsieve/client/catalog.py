"""Asks the server about its extensions and about a table. Names come back quoted by the server."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from pgsieve.client.columns import SIZED_TYPES, Column, SqlType
from pgsieve.client.names import builtin, builtin_type
from pgsieve.client.scalars import TEXT_TYPES
from pgsieve.client.statements import Operation, Statement, quoted
from pgsieve.errors import InputError, PgsieveError

_EXTENSIONS = builtin("""
SELECT extname::text, extnamespace::regnamespace::text,
       (SELECT oid FROM pg_type WHERE typname = 'vector' AND typnamespace = extnamespace)
FROM pg_extension WHERE extname = 'pgsieve' OR extname = 'vector'""")

_RELATION = builtin("""
SELECT oid, format('%s.%I', relnamespace::regnamespace, relname),
       relkind::text, row_security_active(oid),
       ARRAY(SELECT ARRAY[option_name, option_value]
             FROM pg_foreign_table, pg_options_to_table(ftoptions) WHERE ftrelid = oid)
FROM pg_class WHERE oid = to_regclass($1)::oid AND relkind = ANY ('{r,p,f,v,m}')""")

# Each column's type is unwrapped, through domains and one array, down to a base type.
_COLUMNS = builtin("""
WITH RECURSIVE layer (attnum, oid, typmod, is_array, in_domain, depth) AS (
    SELECT attnum, atttypid, atttypmod, false, false, 0
    FROM pg_attribute WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT attnum, CASE WHEN typtype = 'd' THEN typbasetype ELSE typelem END,
           GREATEST(typmod, typtypmod), is_array OR typtype <> 'd', in_domain OR typtype = 'd',
           depth + 1
    FROM layer JOIN pg_type ON pg_type.oid = layer.oid
    WHERE typtype = 'd' OR (typcategory = 'A' AND NOT is_array))
SELECT DISTINCT ON (layer.attnum)
       attname::text, quote_ident(attname), is_array, NOT attnotnull, typmod, in_domain,
       typname::text, type.oid, quote_ident(typname), typnamespace::regnamespace::text,
       typcategory::text,
       ARRAY(SELECT oprname::text FROM pg_operator AS operator
             JOIN pg_depend ON classid = operator.tableoid AND objid = operator.oid
             WHERE oprleft = type.oid AND oprright = type.oid AND oprnamespace = typnamespace
                   AND deptype = 'e' AND type.oid >= 16384::oid)
FROM layer
JOIN pg_attribute ON attrelid = $1::oid AND pg_attribute.attnum = layer.attnum
JOIN pg_type AS type ON type.oid = layer.oid
ORDER BY layer.attnum, depth DESC""")

_INDEXES = builtin("""
SELECT format('%s.%I', relnamespace::regnamespace, relname), attname::text, amname::text,
       opcname::text, indisprimary, indisunique AND indimmediate, indpred IS NOT NULL,
       ARRAY(SELECT later.attname::text FROM pg_attribute AS later
             WHERE later.attrelid = indrelid AND later.attnum = ANY (indkey[1:indnkeyatts - 1]))
FROM pg_index
JOIN pg_class ON pg_class.oid = indexrelid
JOIN pg_am ON pg_am.oid = relam
JOIN pg_opclass ON pg_opclass.oid = indclass[0]
JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
WHERE indrelid = $1::oid AND indisvalid
      AND (indnkeyatts = 1 OR amname = ANY ('{mih,rbv,scann}'))
ORDER BY indexrelid""")

_PARTITIONS = builtin("""
SELECT format('%s.%I', relnamespace::regnamespace, relname)
FROM pg_partition_tree($1::oid) JOIN pg_class ON oid = relid::oid WHERE isleaf""")


class Extensions(NamedTuple):
    schemas: dict[str, str]
    vector: SqlType


class Index(NamedTuple):
    """A valid index on one column, or one of ours with filter columns after it."""

    sql: str
    column: str
    method: str
    operator_class: str
    is_primary: bool
    is_unique: bool
    is_partial: bool
    filter_columns: list[str]  # without expressions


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
    schemas = {name: schema for name, schema, _ in rows}
    if "pgsieve" not in schemas:
        raise PgsieveError(
            "this database lacks the extension. Run CREATE EXTENSION pgsieve CASCADE."
        )
    [oid] = (oid for name, _, oid in rows if name == "vector")
    schema = schemas["vector"]
    return Extensions(schemas, SqlType("vector", oid, f"{schema}.vector", schema))


def find_relation(name: str, schema: str | None) -> Operation[Relation]:
    found = yield Statement(_RELATION, [quoted(schema, name)])
    if not found:
        advice = "Names are taken literally, and a schema goes in schema=."
        raise InputError(f"there is no table {quoted(schema, name)}. {advice}")
    [(oid, sql, kind, has_row_security, options)] = found
    columns = {row[0]: _column(*row) for row in (yield Statement(_COLUMNS, [oid]))}
    indexes = yield from find_indexes(oid)
    return Relation(oid, sql, kind, has_row_security, dict(options), columns, indexes)


def _column(
    name: str, sql: str, is_array: bool, nullable: bool, typmod: int, in_domain: bool, *base: Any
) -> Column:
    type_name, oid, type_sql, schema, category, operators = base
    type_sql = builtin_type(type_sql) if schema == "pg_catalog" else f"{schema}.{type_sql}"
    if category in ("S", "E") and not (schema == "pg_catalog" and type_name in TEXT_TYPES):
        type_name = "text"
    sql_type = SqlType(type_name, oid, type_sql, schema, frozenset(operators))
    modifier = None if typmod < 0 else typmod
    width = modifier if type_name in SIZED_TYPES else None
    return Column(name, sql, sql_type, is_array, nullable, width, modifier, in_domain)


def find_indexes(table: int) -> Operation[list[Index]]:
    return [Index(*row) for row in (yield Statement(_INDEXES, [table]))]


def find_partitions(table: int) -> Operation[list[str]]:
    return [name for (name,) in (yield Statement(_PARTITIONS, [table]))]
