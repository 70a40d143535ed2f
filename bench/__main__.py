"""python -m bench [SUITE[.CASE]]...: runs benchmarks on a temporary server and prints ratios."""

import sys
from importlib import import_module

from bench.harness import Case, Session
from pgsieve.server import temporary_server

# Modules of this package, each with a list of CASES.
SUITES = ["client", "mih"]


def main(wanted: list[str]) -> None:
    cases: dict[str, Case] = {
        f"{suite}.{case.__name__}": case
        for suite in SUITES
        for case in import_module(f"bench.{suite}").CASES
    }
    if unknown := set(wanted) - {*SUITES, *cases}:
        sys.exit(f"no benchmark is called {', '.join(unknown)}. Choose from: {', '.join(cases)}")

    with temporary_server() as server:
        session = Session(server)
        for name, case in cases.items():
            if not wanted or name in wanted or name.partition(".")[0] in wanted:
                case(session)
        session.print_summary()


if __name__ == "__main__":
    main(sys.argv[1:])
