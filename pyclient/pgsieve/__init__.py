"""Fast similarity search in PostgreSQL. Start with pgsieve.connect()."""

from importlib import import_module
from typing import TYPE_CHECKING

from pgsieve.errors import InputError, PgsieveError

if TYPE_CHECKING:
    from pgsieve.client import (
        AsyncDatabase,
        AsyncTable,
        Codes,
        Database,
        Each,
        Groups,
        Hits,
        Hypersphere,
        Pairs,
        Spheres,
        Table,
        Vectors,
        connect,
        connect_async,
        register_hypersphere,
    )

__all__ = [
    "AsyncDatabase",
    "AsyncTable",
    "Codes",
    "Database",
    "Each",
    "Groups",
    "Hits",
    "Hypersphere",
    "InputError",
    "Pairs",
    "PgsieveError",
    "Spheres",
    "Table",
    "Vectors",
    "connect",
    "connect_async",
    "register_hypersphere",
]

if not TYPE_CHECKING:
    # The client loads on first use: setup.py imports this package without NumPy or psycopg.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'pgsieve' has no attribute {name!r}")
        return getattr(import_module("pgsieve.client"), name)

    def __dir__() -> list[str]:
        return __all__
