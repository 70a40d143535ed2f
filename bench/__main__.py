"""python -m bench [SUITE[.CASE]]...: runs benchmarks on a temporary server and prints ratios.

With PGSIEVE_BENCH_SERVER=DIR the server lives in that folder instead, so that later runs can reuse
the tables and peers' indexes that a suite leaves there.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from bench.harness import Case, Session
from pgsieve.server import Server, temporary_server

# Modules of this package, each with a list of CASES.
SUITES = [
    "client",
    "filters",
    "frameworks",
    "mih",
    "rbv",
    "scale",
    "scann",
    "shards",
    "songs",
    "tanimoto",
    "width",
    "writes",
]


@contextmanager
def kept_server(folder: str) -> Iterator[Server]:
    server = Server(folder)
    was_running = server.is_running
    server.start()
    try:
        yield server
    finally:
        if not was_running:
            server.stop()


def main(wanted: list[str]) -> None:
    cases: dict[str, Case] = {
        f"{suite}.{case.__name__}": case
        for suite in SUITES
        for case in import_module(f"bench.{suite}").CASES
    }
    if unknown := set(wanted) - {*SUITES, *cases}:
        sys.exit(f"no benchmark is called {', '.join(unknown)}. Choose from: {', '.join(cases)}")

    folder = os.environ.get("PGSIEVE_BENCH_SERVER")
    with kept_server(folder) if folder else temporary_server() as server:
        session = Session(server)
        for name, case in cases.items():
            if not wanted or name in wanted or name.partition(".")[0] in wanted:
                case(session)
        session.print_summary()


if __name__ == "__main__":
    main(sys.argv[1:])
