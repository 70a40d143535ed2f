"""The build of the released version, from which databases must update without a REINDEX."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from filelock import FileLock

from pgsieve.build.compiler import SOURCE_ROOT
from pgsieve.build.provision import find_postgres

RELEASED_COMMIT = "5a366dc10d6dd3f30d9ab5a496ead52460ac07ee"  # 0.1.0

# With that commit's own build code, and unoptimised, which is three times as fast.
_BUILD = """from pathlib import Path; from pgsieve import compiler, provision
compiler.build_extension(provision.find_postgres(), Path("output"), ["-O0", "-g0", "-w"])"""


def sources_of(commit, clone):
    """A tar file of the commit. Without one the test skips, except under CI, where it fails."""

    def git(*arguments):
        environment = os.environ | {"GIT_TERMINAL_PROMPT": "0"}
        with suppress(OSError, subprocess.SubprocessError):
            return subprocess.check_output(
                ["git", *arguments], cwd=clone, env=environment, timeout=120
            )

    archive = ("archive", commit, "extension", "pyclient", "sql")
    sources = git(*archive)
    if not sources and git("rev-parse", "--is-shallow-repository") == b"true\n":
        git("fetch", "--depth=1", "origin", commit)
        sources = git(*archive)
    if not sources:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"needs a clone that has commit {commit}, or can fetch it")
    return sources


def released_build(extension_build):
    """For start_server(build=...). It is compiled once, and kept under build/."""
    if extension_build is None:
        pytest.skip("needs PostgreSQL 18, which can load a build of the test's own")
    postgres = find_postgres()
    kept = SOURCE_ROOT / "build" / f"released-{RELEASED_COMMIT[:7]}-{postgres.major}"
    kept.parent.mkdir(exist_ok=True)
    with FileLock(kept.with_suffix(".lock")), tempfile.TemporaryDirectory(dir=kept.parent) as work:
        if not kept.exists():
            with tarfile.open(fileobj=io.BytesIO(sources_of(RELEASED_COMMIT, SOURCE_ROOT))) as tar:
                tar.extractall(work)
            environment = os.environ | {
                "PYTHONPATH": f"{work}/pyclient",
                "PG_CONFIG": str(postgres.bin_folder / "pg_config"),
            }
            subprocess.run([sys.executable, "-c", _BUILD], cwd=work, env=environment, check=True)
            shutil.move(Path(work, "output"), kept)
    return kept


def restart_with(build, *servers):
    for server in servers:
        server.stop()
        server.build = build
        server.start()
