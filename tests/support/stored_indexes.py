"""Indexes that one server writes, for another release or another PostgreSQL to open."""

from tests.support.queries import index_state, verify
from tests.support.subjects import ALL_SUBJECTS
from tests.support.workload import Workload


class StoredIndex:
    """Has a large and a small segment, NULLs, tombstones, retired pages and a tail."""

    def __init__(self, db, subject, rng):
        db.execute(f'CREATE SCHEMA "{subject.name}"; SET search_path = "{subject.name}", public')
        self.subject, self._rng = subject, rng
        self._workload = Workload(db, subject, rng)
        self._writer = writer = self._workload.start(db, rng, 5000)
        writer.commit(db, lambda: (writer.insert(db, 400), writer.delete(db, 300)))
        db.execute("VACUUM (INDEX_CLEANUP on) items")
        self.insert(db, 50)
        self.first_state = state = self.state(db)
        assert state.segments >= 3 and state.tail_rows and state.dead_rows

    def use(self, db):
        db.execute(f'SET search_path = "{self.subject.name}", public')
        return self._workload.prepare(db)

    def state(self, db):
        return index_state(db, f'"{self.subject.name}".items_idx')

    def insert(self, db, rows):
        self._writer.commit(self.use(db), lambda: self._writer.insert(db, rows))

    def change(self, db):
        self._writer.transaction(self.use(db))

    def assert_whole(self, db):
        verify(self.use(db), "items_idx")
        assert self._workload.rows_by_index(db) == self._writer.rows

    def assert_sound(self, db, queries=8):
        self.assert_whole(db)
        self._workload.queries(self._rng).check(db, queries)


def write_indexes(db, rng):
    return [StoredIndex(db, subject, rng) for subject in ALL_SUBJECTS]
