"""Private servers that run the working tree's extension, compiled with assertions."""

import atexit
import itertools
import shutil
import subprocess
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
import psycopg

from pgsieve.server import Server
from pgsieve.server.account import server_account
from pgsieve.server.postmaster import is_alive
from tests.support.other_servers import (
    Connectable,
)

# maintenance_work_mem and the planner's costs are PostgreSQL's defaults, whatever the machine.
SETTINGS = {
    "fsync": False,
    "autovacuum": False,
    "jit": False,
    "shared_buffers": "256MB",
    "maintenance_work_mem": "64MB",
    "work_mem": "4MB",
    "effective_cache_size": "4GB",
    "random_page_cost": 4,
}

ASSERTIONS = ["-DUSE_ASSERT_CHECKING"]

_serial_numbers = itertools.count()


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.02)


@cache
def _templates():
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(prefix="pgsieve-"))
    return Path(folder)


class ServerUnderTest(Server, Connectable):
    """A server that keeps its settings across restarts, and can crash and have standbys."""

    def __init__(self, folder, build, settings, cleanup):
        super().__init__(folder)
        self.build, self._settings, self._cleanup = build, settings, cleanup
        cleanup.callback(self.stop)

    def provide_extension(self, postgres, output):
        shutil.copytree(self.build, output)

    def _create_data_folder(self, postgres, account):
        """initdb takes seconds, so only the first server runs it."""
        template = _templates() / postgres.version
        if template.exists():
            account.create_private_folder(self.data_folder)
            subprocess.run(["cp", "-aT", template, self.data_folder], check=True)
        else:
            super()._create_data_folder(postgres, account)
            subprocess.run(["cp", "-aT", self.data_folder, template], check=True)

    def start(self, settings=None):
        return super().start(self._settings | (settings or {}))

    def log_size(self):
        return self.log_path.stat().st_size

    def crash(self):
        """Kills every process of the server with SIGKILL. start() then recovers."""
        postmaster = psutil.Process(self.pid)
        postmaster.suspend()  # or it would fork, or react to its children's deaths
        processes = [*postmaster.children(), postmaster]
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        wait_until(lambda: not any(map(is_alive, processes)))

    def start_standby(self, **settings):
        folder = self.folder.with_name(f"standby-{next(_serial_numbers)}")
        standby = ServerUnderTest(folder, self.build, self._settings | settings, self._cleanup)
        standby.claim_folder()
        account = server_account()
        account.create_private_folder(standby.data_folder)
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        account.run(
            [
                self.bin_folder / "pg_basebackup",
                "-d",
                self.uri,
                "-D",
                standby.data_folder,
                *options,
            ],
            "could not copy the primary",
        )
        standby.start()
        return standby

    def connect(self, database="postgres", **options):
        """Replay may cancel a standby's backend while it starts, which is no fault of ours."""
        for _ in range(100):
            try:
                return super().connect(database, **options)
            except psycopg.OperationalError as error:
                if "conflict with recovery" not in str(error):
                    raise
        raise AssertionError("replay cancelled every new connection")

    def session(self, database="postgres"):
        """A connection that is closed with the server."""
        connection = self.connect(database)
        self._cleanup.callback(connection.close)
        return connection

    def catch_up_with(self, primary):
        """Waits until this standby has replayed all that `primary` has done so far."""
        with primary.connect() as source:
            # The message flushes WAL that no commit would, such as a vacuum's.
            flush = "SELECT pg_logical_emit_message(false, 'pgsieve', '', flush => true)"
            if source.info.server_version < 170000:  # where only a commit flushes it
                flush = "SELECT pg_logical_emit_message(true, 'pgsieve', '')"
            position = source.execute(flush).fetchone()

        def has_replayed():
            query = "SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn"
            with suppress(psycopg.OperationalError), self.connect() as replica:
                return replica.execute(query, position).fetchone()[0]

        wait_until(has_replayed)
