"""A table of binary codes, and the right answers for it from NumPy."""

import numpy as np

from support import as_bit_strings, by_forced_index, copy_rows


class Codes:
    """The table codes (id, code), filled from a boolean matrix whose row numbers are the ids."""

    def __init__(self, db, matrix, indexed_after=None, operator_class=""):
        self.db, self.matrix = db, matrix
        self.literals = as_bit_strings(matrix)
        rows = list(enumerate(self.literals))
        first = len(rows) if indexed_after is None else indexed_after
        db.execute("DROP TABLE IF EXISTS codes")
        db.execute(f"CREATE TABLE codes (id int, code bit({matrix.shape[1]}))")
        copy_rows(db, "codes", rows[:first])
        db.execute(f"CREATE INDEX codes_idx ON codes USING mih (code {operator_class})")
        copy_rows(db, "codes", rows[first:])
        db.execute("ANALYZE codes")

    @staticmethod
    def literal(query):
        return f"B'{as_bit_strings(query[None])[0]}'"

    def distances(self, query):
        return (self.matrix != query).sum(axis=1)

    def distance_to(self, query):
        return f"code <~> {self.literal(query)}"

    def check_nearest(self, query, limit, run=by_forced_index, alive=True):
        distances = np.where(alive, self.distances(query), np.inf)
        select = f"SELECT id, {self.distance_to(query)} FROM codes"
        found = run(self.db, f"{select} ORDER BY 2 LIMIT {limit}")
        ids = [row[0] for row in found]
        assert len(set(ids)) == len(ids), "a row came back twice"
        assert distances[ids].tolist() == np.sort(distances[distances < np.inf])[:limit].tolist()

    def check_within(self, query, radius, run=by_forced_index, alive=True):
        """Returns how many rows lie within the radius."""
        found = run(self.db, f"SELECT id FROM codes WHERE {self.distance_to(query)} <= {radius!r}")
        expected = np.flatnonzero((self.distances(query) <= radius) & alive)
        assert sorted(row[0] for row in found) == expected.tolist()
        return len(found)


def flipped(code, count, rng):
    """A copy that differs in exactly `count` bits."""
    copy = code.copy()
    copy[rng.choice(len(code), count, replace=False)] ^= True
    return copy
