"""Random changes, upkeep and queries, against a sequential scan."""

from tests.support.promises import check_pages, check_worst_case
from tests.support.queries import verify
from tests.support.shapes import FILTER_COLUMNS
from tests.support.soak import long_form
from tests.support.subjects import ALL_SUBJECTS, for_subjects
from tests.support.workload import UPKEEP, Workload

REBUILDS = [
    "VACUUM items",
    "REINDEX INDEX items_idx",
    "REINDEX INDEX CONCURRENTLY items_idx",
    "VACUUM FULL items",
]
ROUNDS = 12


def live_one_table(db, reader, workload, run, rows):
    rng, queries = run.rng, workload.queries(run.rng)
    batch = max(4, min(150, 150_000 // rows))  # a sequential scan takes most of the time

    def check(connection):
        run.counts["queries"] += queries.check(connection, batch)

    def write():
        writer.transaction(db, (lambda: check(db)) if rng.random() < 0.3 else None)
        run.counts["transactions"] += 1
        if rng.random() < 0.3:
            db.execute(rng.choice(UPKEEP))
        check(db)

    held = rng.choice([0, 2, len(FILTER_COLUMNS)])
    workload.filter_columns = rng.sample(FILTER_COLUMNS, held)
    writer = workload.start(db, rng, rows)
    if rng.random() < 0.3:
        db.execute("TRUNCATE items")
        writer.rows = {}
    for _ in range(ROUNDS):
        if rng.random() < 0.15:
            with reader.transaction():
                scan = workload.open_scan(reader, rng)
                for _ in range(3):
                    write()
                scan.finish()
                check(reader)
        elif rng.random() < 0.1:
            db.execute(rng.choice(REBUILDS))
        write()
    assert workload.rows_by_index(db) == writer.rows
    verify(db, "items_idx")
    db.execute("ANALYZE items")
    run.counts["paged searches"] += sum(check_pages(db, queries, rng) for _ in range(3))
    run.counts["worst cases"] += sum(check_worst_case(db, queries, rng) for _ in range(3))
    run.counts["queries tried"] += queries.exact_count


@long_form
@for_subjects(ALL_SUBJECTS)
def test_random_sql_gives_the_answers_of_a_sequential_scan(db, connect, subject, run):
    workload = Workload(db, subject, run.rng)
    reader = workload.prepare(connect())
    live_one_table(db, reader, workload, run, 9000)
    while run.wants("queries", quick=1000, full=1_000_000 // len(ALL_SUBJECTS) + 1):
        (rows,) = run.rng.choices([30, 300, 1000, 3000, 30_000], [2, 8, 8, 3, 0.5])
        live_one_table(db, reader, workload, run, rows)
    assert run.counts["queries"] > 0.8 * run.counts["queries tried"], "few used the index"
    assert run.counts["paged searches"] + run.counts["worst cases"] > 0
