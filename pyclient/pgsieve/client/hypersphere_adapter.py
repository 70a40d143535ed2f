"""Lets the user's own psycopg queries send and receive Hypersphere objects."""

from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Dumper, Loader
from psycopg.pq import Format
from psycopg.types import TypeInfo

from pgsieve.client.hypersphere import Hypersphere
from pgsieve.errors import PgsieveError


class _TextDumper(Dumper):
    def dump(self, obj: Hypersphere) -> bytes:
        return obj.to_text().encode()


class _BinaryDumper(Dumper):
    format = Format.BINARY

    def dump(self, obj: Hypersphere) -> bytes:
        return obj.to_binary()


class _TextLoader(Loader):
    def load(self, data: Buffer) -> Hypersphere:
        return Hypersphere.from_text(bytes(data).decode())


class _BinaryLoader(Loader):
    format = Format.BINARY

    def load(self, data: Buffer) -> Hypersphere:
        return Hypersphere.from_binary(bytes(data))


def register_hypersphere(
    connection: psycopg.BaseConnection[Any], info: TypeInfo | None = None
) -> None:
    """For an async connection, or a type outside the search path, fetch `info` yourself."""
    if info is None and isinstance(connection, psycopg.Connection):
        info = TypeInfo.fetch(connection, "hypersphere")
    if info is None:
        raise PgsieveError(
            "could not find the type hypersphere. Create the extension, or pass the result of "
            'TypeInfo.fetch(connection, "SCHEMA.hypersphere").'
        )
    info.register(connection)
    for dumper, loader in (_TextDumper, _TextLoader), (_BinaryDumper, _BinaryLoader):
        typed = type(dumper.__name__, (dumper,), {"oid": info.oid})
        connection.adapters.register_dumper(Hypersphere, typed)
        connection.adapters.register_loader(info.oid, loader)
