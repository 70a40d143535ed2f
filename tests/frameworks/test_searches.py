"""The searches that frameworks send use a scann index as they are, and find the right rows."""

from dataclasses import replace

import numpy as np
import pytest

from bench.framework_sql import FRAMEWORKS, Question
from tests.support.embeddings import Embeddings, clustered_vectors
from tests.support.queries import last_scan, settings, value

ROWS, WIDTH, TENANTS = 8000, 32, 4
QUESTIONS = 12  # psycopg prepares the sixth, and the server may keep a plan from the eleventh on

VECTORS = clustered_vectors(np.random.default_rng(3), ROWS + QUESTIONS, WIDTH)
VECTORS /= np.linalg.norm(VECTORS, axis=1, keepdims=True)


def questions():
    return [
        Question(vector.tolist(), str(n % TENANTS), str((n + 1) % TENANTS))
        for n, vector in enumerate(VECTORS[ROWS:])
    ]


def by_index(db, framework, request):
    """The rows, and the work of the search."""
    scans = "SELECT pg_stat_get_xact_numscans('searched'::regclass)"
    before = value(db, scans)
    rows = framework.ask(db, request)
    assert value(db, scans) > before, f"the index was not used for {request.sql}"
    return rows, last_scan(db)


def scored(work):
    return work.scanned + work.candidates


def check_searches(db, framework, requests, truth):
    """Returns how many rows the index gave for the first question."""
    returned = 0
    for name, expected in truth.items():
        asked = [each[name] for each in requests]
        with db.transaction():  # which keeps the count of scans from being flushed
            found, work = zip(*(by_index(db, framework, one) for one in asked), strict=True)
            with settings(db, pgsieve__recall=1):
                exact, exact_work = by_index(db, framework, asked[0])
        assert sorted(exact) == sorted(expected[0]), name
        hits = sum(len({*rows} & {*true}) for rows, true in zip(found, expected, strict=False))
        assert hits >= 0.9 * sum(map(len, expected)) > 0, name
        assert scored(work[0]) < scored(exact_work), f"{name}: the search is not approximate"
        returned += work[0].returned
    return returned


@pytest.mark.parametrize("framework", FRAMEWORKS, ids=lambda framework: framework.name)
def test_searches_use_the_index_as_they_are(db, framework):
    Embeddings(db, VECTORS[:ROWS]).load(tenants=np.arange(ROWS) // 10 % TENANTS)
    db.execute("ALTER TABLE items RENAME TO source")
    framework.create(db, WIDTH)
    db.execute(f"ANALYZE {framework.table}")
    for setting in framework.settings.items():
        db.execute("SELECT set_config(%s, %s, false)", setting)
    requests = [framework.searches(question) for question in questions()]
    unprepared = replace(framework, prepare=False)
    truth = {
        name: [unprepared.ask(db, each[name]) for each in requests[:5]] for name in requests[0]
    }

    returned = []
    for columns in dict.fromkeys(["", framework.filter_columns]):
        keys = ", ".join(filter(None, [framework.key, columns]))
        db.execute(f"""DROP INDEX IF EXISTS searched;
                       CREATE INDEX searched ON {framework.table} USING scann ({keys});
                       ANALYZE {framework.table}""")
        returned.append(check_searches(db, framework, requests, truth))
    assert not framework.filter_columns or returned[1] < returned[0], "the columns did not filter"
