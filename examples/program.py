"""What the examples share as command-line programs."""

import csv
import sys
from typing import Annotated

import psycopg
import typer

from pgsieve import PgsieveError

Uri = Annotated[str | None, typer.Option(help="The database. By default, the private server.")]


def run(app: typer.Typer) -> None:
    """Bad input ends the program with a message, not a traceback."""
    try:
        app()
    except (OSError, PgsieveError, ValueError, csv.Error, psycopg.Error) as error:
        sys.exit(f"error: {error}")
