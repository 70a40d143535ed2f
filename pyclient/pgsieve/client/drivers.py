"""Runs operations on a psycopg connection or pool, blocking or async.

A connection stays as its owner set it up, and its transaction is never ended here.
"""

import asyncio
import re
import threading
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from sys import intern
from typing import Any, Protocol, runtime_checkable

import psycopg
from psycopg.adapt import Dumper
from psycopg.pq import Format, TransactionStatus
from psycopg.rows import tuple_row

from pgsieve.client.reporting import ProgressChoice, Reporter
from pgsieve.client.statements import (
    Atomic,
    Binary,
    Build,
    Copy,
    Operation,
    Progress,
    Result,
    Rows,
    Statement,
    Step,
)
from pgsieve.errors import PgsieveError

Connection = psycopg.Connection[Any]
AsyncConnection = psycopg.AsyncConnection[Any]

# A cursor that gets the very same string again reuses its adapters. It also holds its last result.
_MOST_KEPT_ROWS = 1000


@runtime_checkable
class Pool(Protocol):
    def getconn(self) -> Connection: ...
    def connection(self) -> AbstractContextManager[Connection]: ...


@runtime_checkable
class AsyncPool(Protocol):
    async def getconn(self) -> AsyncConnection: ...
    def connection(self) -> AbstractAsyncContextManager[AsyncConnection]: ...


class _BinaryDumper(Dumper):
    format = Format.BINARY

    def dump(self, obj: Binary) -> bytes:
        return obj


def _prepare(connection: psycopg.BaseConnection[Any]) -> None:
    connection.adapters.register_dumper(Binary, _BinaryDumper)


def _refuse_pipeline(connection: psycopg.BaseConnection[Any]) -> None:
    """There execute() returns before its rows and its count have arrived, and COPY is barred."""
    if connection.pgconn.pipeline_status:
        raise PgsieveError("the client cannot work on a connection that is in pipeline mode")


def _is_idle(connection: psycopg.BaseConnection[Any]) -> bool:
    return connection.info.transaction_status == TransactionStatus.IDLE


def _owes_transaction(connection: psycopg.BaseConnection[Any]) -> bool:
    """If so, transaction() would commit at its end what the owner expects to commit or undo."""
    return _is_idle(connection) and not connection.autocommit


def _must_undo(connection: psycopg.BaseConnection[Any], step: Atomic) -> bool:
    """Releasing a savepoint would keep a SET LOCAL for the rest of the owner's transaction."""
    return step.only_reads and not _is_idle(connection)


@contextmanager
def _naming_the_row() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        if line := re.search(r"^COPY .*?, line (\d+)", error.diag.context or "", re.MULTILINE):
            error.add_note(f"That is row {int(line[1]) - 1} of the batch. No row was stored.")
        raise


class Driver:
    def __init__(self, source: Connection | Pool, progress: ProgressChoice) -> None:
        self.source, self._progress = source, progress
        self._turn = threading.Lock()  # or one thread's statement would join another's transaction
        self._kept: psycopg.RawCursor[tuple[Any, ...]] | None = None
        if isinstance(source, psycopg.Connection):
            _prepare(source)

    def run(self, operation: Operation[Result]) -> Result:
        if isinstance(self.source, psycopg.Connection):
            with self._turn:
                _refuse_pipeline(self.source)
                return self._run(self.source, operation, None)
        with self.source.connection() as connection:
            _prepare(connection)
            return self._run(connection, operation, None)

    def _run(
        self, connection: Connection, operation: Operation[Result], reporter: Reporter | None
    ) -> Result:
        try:
            step = next(operation)
            while True:
                step = operation.send(self._take(connection, step, reporter))
        except StopIteration as end:
            result: Result = end.value
            return result

    def _take(self, connection: Connection, step: Step, reporter: Reporter | None) -> Rows:
        if isinstance(step, Statement):
            if (cursor := self._kept) is None or cursor.connection is not connection:
                cursor = psycopg.RawCursor(connection, row_factory=tuple_row)
            cursor.execute(intern(step.sql), step.parameters, binary=True)
            self._kept = cursor if cursor.rowcount <= _MOST_KEPT_ROWS else None
            return cursor.fetchall() if cursor.rownumber is not None else [(cursor.rowcount,)]
        if reporter is None:
            with Reporter(self._progress) as reporter:
                return self._take(connection, step, reporter)
        match step:
            case Progress():
                reporter.report(step)
            case Atomic():
                if _owes_transaction(connection):
                    self._take(connection, Statement("SELECT"), reporter)
                with connection.transaction(force_rollback=_must_undo(connection, step)):
                    return self._run(connection, step.operation, reporter) or []
            case Build():
                with reporter.watching_build(connection):
                    self._take(connection, Statement(step.sql), reporter)
            case Copy():
                with _naming_the_row(), psycopg.RawCursor(connection).copy(step.sql) as copy:
                    for chunk in reporter.passing_on(step.chunks):
                        copy.write(chunk)
        return []


class AsyncDriver:
    def __init__(self, source: AsyncConnection | AsyncPool, progress: ProgressChoice) -> None:
        self.source, self._progress = source, progress
        self._turn = asyncio.Lock()
        self._kept: psycopg.AsyncRawCursor[tuple[Any, ...]] | None = None
        if isinstance(source, psycopg.AsyncConnection):
            _prepare(source)

    async def run(self, operation: Operation[Result]) -> Result:
        if isinstance(self.source, psycopg.AsyncConnection):
            async with self._turn:
                _refuse_pipeline(self.source)
                return await self._run(self.source, operation, None)
        async with self.source.connection() as connection:
            _prepare(connection)
            return await self._run(connection, operation, None)

    async def _run(
        self, connection: AsyncConnection, operation: Operation[Result], reporter: Reporter | None
    ) -> Result:
        try:
            step = next(operation)
            while True:
                step = operation.send(await self._take(connection, step, reporter))
        except StopIteration as end:
            result: Result = end.value
            return result

    async def _take(
        self, connection: AsyncConnection, step: Step, reporter: Reporter | None
    ) -> Rows:
        if isinstance(step, Statement):
            if (cursor := self._kept) is None or cursor.connection is not connection:
                cursor = psycopg.AsyncRawCursor(connection, row_factory=tuple_row)
            await cursor.execute(intern(step.sql), step.parameters, binary=True)
            self._kept = cursor if cursor.rowcount <= _MOST_KEPT_ROWS else None
            return await cursor.fetchall() if cursor.rownumber is not None else [(cursor.rowcount,)]
        if reporter is None:
            with Reporter(self._progress) as reporter:
                return await self._take(connection, step, reporter)
        match step:
            case Progress():
                reporter.report(step)
            case Atomic():
                if _owes_transaction(connection):
                    await self._take(connection, Statement("SELECT"), reporter)
                async with connection.transaction(force_rollback=_must_undo(connection, step)):
                    return await self._run(connection, step.operation, reporter) or []
            case Build():
                with reporter.watching_build(connection):
                    await self._take(connection, Statement(step.sql), reporter)
            case Copy():
                with _naming_the_row():
                    async with psycopg.AsyncRawCursor(connection).copy(step.sql) as copy:
                        for chunk in reporter.passing_on(step.chunks):
                            await copy.write(chunk)
        return []
