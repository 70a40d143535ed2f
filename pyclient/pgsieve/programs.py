"""Runs other programs, never through a shell."""

import subprocess
from pathlib import Path
from typing import Any

from pgsieve.errors import PgsieveError


def run(command: list[str | Path], failure: str, **options: Any) -> str:  # noqa: ANN401
    """Returns the program's output, or raises `failure` with that output as the reason.

    `options` are those of subprocess.run.
    """
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            **options,
        )
    except OSError as error:
        raise PgsieveError(f"{failure}: cannot run {command[0]}: {error.strerror}") from error
    if result.returncode != 0:
        reason = result.stdout.strip() or f"{command[0]} ended with status {result.returncode}"
        raise PgsieveError(f"{failure}:\n{reason}")
    return str(result.stdout)
