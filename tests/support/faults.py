"""Pausing, killing or failing a backend at an exact page access. faults.c is the server's side."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from enum import IntEnum, IntFlag
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.support.queries import value

SOURCE = Path(__file__).with_suffix(".c")
NEVER = 2**31 - 1


class Event(IntFlag):
    READ = 1
    WRITE = 2
    UPKEEP_READ = 4  # under one of the locks of storage/locks.h
    UPKEEP_WRITE = 8
    COST_DELAY = 16  # vacuum is about to sleep
    READ_AHEAD = 32  # a read has been started, and not waited for
    REWRITTEN_ROW = 256  # goes into a new segment


class Action(IntEnum):
    PAUSE = 0
    KILL = 1
    CANCEL = 2
    FILL_DISK = 3
    LOSE_A_MINUTE = 4  # on the clock that pgsieve reads


def wrapping(source):
    """Linker arguments that put the wrappers of a C file in the place of what they wrap."""
    names = re.findall(r"^WRAPPER\([^,]+, (\w+)", source.read_text(), re.MULTILINE)
    return [str(source), *(f"-Wl,--wrap={name}" for name in names)]


def install(db):
    for signature in [
        "fault_arm(int, int, int) RETURNS int",
        "fault_disk_counts() RETURNS bigint[]",
        "fault_longest_deafness() RETURNS float8",
        "fault_cap_memory(bigint) RETURNS boolean",
        "fault_limit_segments(int) RETURNS void",
        "fault_limit_disk(int, boolean) RETURNS void",
    ]:
        db.execute(f"CREATE FUNCTION {signature} AS 'pgsieve' LANGUAGE c")


def arm(db, events, nth, action):
    return value(db, f"SELECT fault_arm({int(events)}, {nth}, {int(action)})")


def disarm(db):
    """Returns whether the fault struck."""
    return arm(db, 0, NEVER, 0) < 1


def count_events(db, events, operation):
    arm(db, events, NEVER, 0)
    operation()
    return NEVER - arm(db, 0, NEVER, 0)


class DiskCounts(NamedTuple):
    read: int  # pages
    ahead: int  # pages that were read together, or of which the kernel was advised
    most_in_progress: int  # reads


def count_disk_reads(db, operation):
    db.execute("SELECT fault_disk_counts()")
    operation()
    return DiskCounts(*value(db, "SELECT fault_disk_counts()"))


def _wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@contextmanager
def paused(db, events, nth, operation):
    """Holds `operation`, which uses `db`, at the nth of those events for as long as the block.

    The block gets a function that runs something else until it is done or has to wait. Both are
    finished, and their errors raised, when the block ends.
    """
    backend = psutil.Process(db.info.backend_pid)
    arm(db, events, nth, Action.PAUSE)
    with ThreadPoolExecutor() as threads:
        tasks = [threads.submit(operation)]

        def meanwhile(watcher, other_db, other_operation):
            """Returns whether it finished."""
            waits = f"""SELECT wait_event_type IN ('Lock', 'BufferPin')
                               OR wait_event = 'BufferContent'
                        FROM pg_stat_activity WHERE pid = {other_db.info.backend_pid}"""
            tasks.append(task := threads.submit(other_operation))
            _wait_for(lambda: task.done() or value(watcher, waits))
            return task.done()

        _wait_for(lambda: tasks[0].done() or backend.status() == psutil.STATUS_STOPPED)
        try:
            yield meanwhile
        finally:
            backend.resume()
        for task in tasks:
            task.result()
    disarm(db)
