"""An installation of PostgreSQL, as its pg_config describes it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pgsieve.errors import PgsieveError
from pgsieve.programs import run


@dataclass(frozen=True)
class Postgres:
    """Folders only: pg_config's compiler and flags may name a toolchain that is not installed."""

    version: str
    major: int
    bin_folder: Path
    client_headers: Path
    server_headers: Path
    library_folder: Path
    extension_folder: Path

    @classmethod
    def from_pg_config(cls, pg_config: str | Path) -> Self:
        questions = [
            "version",
            "bindir",
            "includedir",
            "includedir-server",
            "pkglibdir",
            "sharedir",
        ]
        failure = f"{pg_config} is not a working pg_config"
        answers = run([pg_config, *(f"--{name}" for name in questions)], failure).splitlines()
        version = len(answers) == len(questions) and re.match(r"PostgreSQL (\d+)\S*", answers[0])
        if not version:
            raise PgsieveError(f"{failure}: it reports no PostgreSQL version and folders")
        programs, client_headers, server_headers, libraries, share = map(Path, answers[1:])
        return cls(
            version=version[0],
            major=int(version[1]),
            bin_folder=programs,
            client_headers=client_headers,
            server_headers=server_headers,
            library_folder=libraries,
            extension_folder=share / "extension",
        )

    def require_pgvector(self) -> None:
        if not (self.extension_folder / "vector.control").exists():
            raise PgsieveError(
                f"pgsieve needs pgvector, which {self.version} lacks: there is no vector.control "
                f"in {self.extension_folder}. Install pgvector there first."
            )
