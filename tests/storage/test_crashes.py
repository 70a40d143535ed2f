"""kill -9 in the middle of inserts, seals, merges, vacuum and builds.

Most kills strike right after a chosen WAL record, the others at a moment on the clock. Recovery
compares each page that it replays with the page as it was written.
"""

import threading

import psycopg
import pytest

from tests.support import faults
from tests.support.faults import Action, Event
from tests.support.queries import column, verify
from tests.support.servers import wait_until
from tests.support.soak import long_form
from tests.support.subjects import SOME_WITH_COLUMNS, for_subjects
from tests.support.workload import UPKEEP, Workload, pages_in_use

# With so few buffers, half-made changes reach the files.
SETTINGS = {
    "wal_consistency_checking": "generic",
    "shared_buffers": "1MB",
    "wal_buffers": "64kB",
    "max_wal_size": "256MB",
}
ROWS = 4000
KILLS_FOR_A_TABLE = 16


class Victim:
    def __init__(self, server, subject, run):
        self.server, self.run, self.rng = server, run, run.rng
        self.db = server.session()
        faults.install(self.db)
        self.workload = Workload(self.db, subject, self.rng)

    def write(self):
        self.writer.transaction(self.db)

    def insert(self):
        """In statements too short to count as a bulk load, so that they seal and merge often."""
        self.writer.commit(self.db, lambda: self.writer.insert(self.db, 300))

    def vacuum(self):
        rows = self.rng.randrange(1, 1500)
        self.writer.commit(self.db, lambda: self.writer.insert(self.db, rows))
        self.writer.commit(self.db, lambda: self.writer.delete(self.db, rows))
        self.db.execute(self.rng.choice(UPKEEP[:-1]))

    def compact(self):
        self.writer.commit(self.db, lambda: self.writer.insert(self.db, 2))
        self.db.execute(UPKEEP[-1])

    def build(self):
        self.db.execute(f"REINDEX INDEX {self.rng.choice(['', 'CONCURRENTLY'])} items_idx")

    def kill_during(self, activity):
        rng, timer = self.rng, None
        if rng.random() < 0.3:
            self.db.execute("CHECKPOINT")
        for _ in range(rng.randrange(3)):
            self.write()
        if activity == "anything":
            timer = threading.Timer(rng.uniform(0, 0.15), self.server.crash)
            timer.start()
            steps = [self.write, self.insert, self.vacuum, self.compact, self.build]
        else:
            step, events, most = {
                "insert": (self.write, Event.WRITE, 1000),
                "seal": (self.insert, Event.UPKEEP_WRITE, 40),
                "merge": (self.compact, Event.UPKEEP_WRITE, 150),
                "vacuum": (self.vacuum, Event.UPKEEP_WRITE, rng.choice([4, 100])),
                "build": (self.build, Event.WRITE, 120),
            }[activity]
            faults.arm(self.db, events, rng.randint(1, most), Action.KILL)
            steps = [step]
        with pytest.raises(psycopg.OperationalError):
            for _ in range(10_000):
                rng.choice(steps)()
        assert self.db.broken
        if timer:
            timer.join()
            self.server.start()

    def recover(self, log_size):
        def is_back():
            log = self.server.read_log(log_size)
            assert "inconsistent page" not in log and "PANIC" not in log, log
            assert log.count("terminated by signal") == log.count("terminated by signal 9"), log
            return "ready to accept connections" in log

        wait_until(is_back)
        self.db.close()
        self.db = self.workload.prepare(self.server.session())
        for leftover in column(
            self.db, "SELECT indexrelid::regclass FROM pg_index WHERE NOT indisvalid"
        ):
            self.db.execute(f"DROP INDEX {leftover}")

    def assert_nothing_is_lost(self):
        verify(self.db, "items_idx")
        self.writer.reconcile(self.workload.rows_by_index(self.db))
        self.workload.queries(self.rng).check(self.db, 8)

    def assert_no_page_is_leaked(self):
        self.db.execute("DELETE FROM items")
        assert pages_in_use(self.db) <= 150, "more than the metapage, a tail and its spare blocks"


@long_form
@for_subjects(SOME_WITH_COLUMNS)
def test_acknowledged_rows_survive_kills_and_no_page_leaks(start_faulty_server, subject, run):
    victim = Victim(start_faulty_server(**SETTINGS), subject, run)
    activities = ["insert", "seal", "merge", "vacuum", "build", "anything"]
    victim.writer = victim.workload.start(victim.db, run.rng, ROWS)
    while run.wants("kills", quick=len(activities), full=500 // len(SOME_WITH_COLUMNS) + 1):
        activity = activities[run.counts["kills"] % len(activities)]
        log_size = victim.server.log_size()
        victim.kill_during(activity)
        victim.recover(log_size)
        victim.assert_nothing_is_lost()
        run.counts.update(["kills", f"kills during {activity}"])
        if run.counts["kills"] % KILLS_FOR_A_TABLE == 0:
            victim.assert_no_page_is_leaked()
            victim.writer = victim.workload.start(victim.db, run.rng, ROWS)
    victim.assert_no_page_is_leaked()
