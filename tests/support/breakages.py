"""Breaks a copy of the source in one place at a time, and checks that a test notices.

Run it with the names of some breakages, or with none for all of them.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# name: (file in extension/, pattern, replacement, the tests that should fail)
BREAKAGES = {
    "drop the maintenance lock": (
        "storage/locks.h",
        "ExclusiveLock",
        "ShareLock",
        "storage/test_races.py -k bring_back",
    ),
    "append under a shared lock": (
        "storage/tail.c",
        r"meta_lock\(index, BUFFER_LOCK_EXCLUSIVE\)",
        "meta_lock(index, BUFFER_LOCK_SHARE)",
        "storage/test_concurrency.py",
    ),
    "make inserts wait for vacuum": (
        "storage/locks.h",
        r"if \(!wait\)",
        "if (false)",
        "storage/test_races.py -k never_wait",
    ),
    "seal on the pages of a running merge": (
        "storage/maintenance.c",
        r"space_recycle\(job->index\)",
        "space_survey(job->index)",
        "storage/test_races.py -k long_merge",
    ),
    "merge the segments of a running merge": (
        "storage/maintenance.c",
        r"is_beside \? find_fence\(index\) : 0",
        "is_beside ? 0 * find_fence(index) : 0",
        "storage/test_insert_work.py -k long_vacuum",
    ),
    "refuse a width on the word of one view": (
        "am/width.c",
        r"ItemPointerIsValid\(&suspect\) && .*live_row\)\)",
        "true)",
        "storage/test_races.py -k new_tenant",
    ),
    "skip the WAL record of a segment page": (
        "storage/page.c",
        r"if \(RelationNeedsWAL\(index\) \|\| ",
        "if (",
        "storage/test_crashes.py",
    ),
    "lose some tombstones": (
        "storage/tombstone.c",
        r"bits\[i / 8\] \|= 1 << i % 8;",
        "bits[i / 8] |= (i % 64 != 5) << i % 8;",
        "am/test_random_sql.py",
    ),
    "keep the tail's dead rows": (
        "am/vacuum.c",
        r"drop_dead_tail_rows\(&job, is_dead, context\)",
        "0",
        "am/test_random_sql.py",
    ),
    "reuse pages at once": (
        "storage/space.c",
        r"if \(FullTransactionIdPrecedes\(",
        "if (true || FullTransactionIdPrecedes(",
        "storage/test_races.py -k scan_keeps",
    ),
    "never reuse pages": (
        "storage/space.c",
        r"if \(FullTransactionIdPrecedes\(",
        "if (false && FullTransactionIdPrecedes(",
        "storage/test_crashes.py",
    ),
    "ignore the stamp of a page": (
        "storage/stamp.h",
        r"unlikely\(stamp->owner != owner \|\| stamp->ordinal != ordinal\)",
        "stamp == NULL",
        "storage/test_damage.py",
    ),
    "change the format with no migration": (
        "storage/meta.h",
        r"(    uint32 rows;\n)(    uint32 dead;.*\n)",
        r"\2\1",
        "sql/test_format1.py -k before_and_after",
    ),
    "let errors add up over merges": (
        "storage/merge.c",
        r"job->may_read_table \? job->heap : NULL",
        "NULL",
        "storage/test_rereading.py -k add_up",
    ),
    "search before row security": (
        "planner/ball.c",
        r"restriction_is_securely_promotable\(clause, index->rel\)",
        "true",
        "am/test_security.py",
    ),
    "read a byte past a code": (
        "bridge/code.c",
        r"memcpy\(words, code_bytes\(code\), \(code->bits \+ 7\) / 8\)",
        "memcpy(words, code_bytes(code), code->bits / 8 + 1)",
        "core/test_fuzzing.py -k mih",
    ),
}


def first_failure(copy, file, pattern, replacement, tests):
    path = copy / "extension" / file
    sound = path.read_text()
    broken, changes = re.subn(pattern, replacement, sound)
    assert changes, f"{file} no longer has {pattern}"
    path.write_text(broken)
    command = [sys.executable, "-m", "pytest", "-xq", *f"tests/{tests}".split()]
    wide = os.environ | {"COLUMNS": "240"}  # so that the summary has room for the reason
    output = subprocess.run(command, cwd=copy, env=wide, capture_output=True, text=True).stdout
    path.write_text(sound)
    assert re.search(r"\d+ (passed|failed)", output), output
    return re.search(r"^FAILED (.*)", output, re.MULTILINE)


def main(names):
    missed = 0
    with tempfile.TemporaryDirectory() as name:
        copy = Path(name)
        for folder in ("extension", "pyclient", "sql", "tests"):
            shutil.copytree(ROOT / folder, copy / folder)
        shutil.copy(ROOT / "pyproject.toml", copy)
        (copy / ".git").symlink_to(ROOT / ".git")  # for the earlier commit
        for breakage in names or BREAKAGES:
            failure = first_failure(copy, *BREAKAGES[breakage])
            print(f"{breakage}: {failure[1] if failure else 'NOT NOTICED'}", flush=True)
            missed += not failure
    return missed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
